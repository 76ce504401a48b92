"""After a link, and before anything is installed: is the library whole, and will it load?"""

from pathlib import Path

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.compile.objects import Objects
from kernel_kiln.compile.records import Record
from kernel_kiln.plan.ops_name import PLACEHOLDER, TORCH_MACRO
from kernel_kiln.project.files import list_files
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.toolchain.free_threading import how_to_get_parser
from kernel_kiln.toolchain.host import library_folders
from kernel_kiln.util import KilnError, some_of, storage, warn


def check_headers(objects: Objects, units: list[Record]) -> None:
    if device := objects.toolchain.device:
        paths = {path for unit in units for path in unit["inputs"]}
        device.check_headers(objects.folder.root / path for path in sorted(paths))


def check_library(objects: Objects, library: SharedLibrary, linked: list[Path], name: str) -> None:
    _refuse_undefined(objects, library, linked)
    _refuse_executable_stack(library)
    _refuse_newer_runtime(objects, library)
    _refuse_misnamed_module(objects, library, name)


def _refuse_misnamed_module(objects: Objects, library: SharedLibrary, name: str) -> None:
    """Python would import Kiln's empty module in its place."""
    if objects.plan.framework.name != "pybind11":
        return
    modules = {f.removeprefix("PyInit_") for f in library.functions() if f.startswith("PyInit_")}
    if others := sorted(m for m in modules - {name, PLACEHOLDER} if m.isidentifier()):
        raise KilnError(
            f"the sources name their module {others[0]}, and each build needs a name of its own; "
            f"write PYBIND11_MODULE({TORCH_MACRO}, ...)",
            "pybind11",
        )


def _refuse_executable_stack(library: SharedLibrary) -> None:
    if library.has_executable_stack():
        raise KilnError(
            "the library would make the stack of the whole process executable, which newer systems "
            "refuse; remove `-z execstack` from LDFLAGS",
            "executable-stack",
        )


def _refuse_newer_runtime(objects: Objects, library: SharedLibrary) -> None:
    """The linker found each version in the compiler's runtime. Python may load an older one."""
    from kernel_kiln.toolchain import runtime

    needed, probes = library.needed_versions(), objects.folder.probes(objects.settings)
    loaded_runtimes = runtime.loaded_runtimes(probes, objects.plan.framework.core_library)
    for name, loaded in loaded_runtimes.items():
        if missing := runtime.missing_versions(needed.get(name, ()), loaded):
            probes.forget()
            cxx = objects.toolchain.cxx
            user, newer = f"the library that {cxx} built", runtime.compilers_copy(cxx, name)
            raise ToolchainError(runtime.too_old(user, missing, loaded, newer))


def _refuse_undefined(objects: Objects, library: SharedLibrary, linked: list[Path]) -> None:
    """A shared library may leave any symbol undefined, so the linker does not object."""
    from kernel_kiln.check.unresolved import unresolved

    libraries = [*objects.plan.framework.libraries, *linked]
    symbols = unresolved(library, objects.toolchain.torch, libraries)
    if symbols is None:
        warn("symbols were not checked, since a linked library cannot be found", "not-checked")
    elif symbols:
        from kernel_kiln.check.linked import undefined_error
        from kernel_kiln.check.providers import provided

        root, toolchain = objects.folder.root, objects.toolchain
        folders = [*objects.plan.libraries.own_folders, *objects.plan.libraries.other_folders]
        folders += toolchain.device.library_folders if toolchain.device else []
        folders += library_folders(toolchain.cxx)
        own = map(Path, list_files(root, (), (".a", ".so")))
        unlinked, unwritten = provided(symbols, own, folders, root)
        raise undefined_error(objects.project, objects.backend, library, unwritten, unlinked)


def mention_unwritten(objects: Objects, library: SharedLibrary, input_hashes: list[str]) -> None:
    """Warn of what is declared and not written. The sources are parsed only after they change."""
    from kernel_kiln.check import linked

    backend, strict = objects.backend, objects.settings.strict
    if not linked.has_parser():
        if strict:
            raise KilnError(f"--strict needs a parser; {how_to_get_parser()}", "missing-package")
        return

    def find() -> list[tuple[str, str]]:
        found = linked.warnings(objects.project, backend, library)
        return [(problem.subject, problem.labelled()) for problem in found]

    problems = storage.memo(objects.folder.state.unwritten_ops(backend), input_hashes, find)
    if problems and strict:
        title = f"the ops for {backend} are incomplete; fix these, or build without --strict:"
        raise KilnError("\n  ".join([title, *(text for _, text in problems)]), "incomplete-ops")
    if names := list(dict.fromkeys(name for name, _ in problems)):
        warn(f"incomplete for {backend}: {some_of(names)}; `kiln check` says how", "incomplete-ops")
