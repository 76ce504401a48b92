"""After a link, and before anything is installed: is the library whole, and will it load?"""

import os
from pathlib import Path

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.compile.objects import Objects
from kernel_kiln.plan.frameworks import Framework
from kernel_kiln.plan.ops_name import PLACEHOLDER, TORCH_MACRO
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.toolchain.free_threading import how_to_get_parser
from kernel_kiln.util import KilnError, some_of, storage, warn


def missing_provider(framework: Framework, library: SharedLibrary) -> Path | None:
    """The framework's library that brings cuBLAS or the like, if this calls one and lacks it."""
    provider = framework.vendor_provider
    if not provider or provider.name in library.needed():
        return None
    imports = library.unversioned_imports()
    return provider if any(name.startswith(framework.vendor_prefixes) for name in imports) else None


def check_library(objects: Objects, library: SharedLibrary, linked: list[Path], name: str) -> None:
    _refuse_unshipped(objects, library, linked)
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


def _refuse_unshipped(objects: Objects, library: SharedLibrary, linked: list[Path]) -> None:
    """A variant holds one library, so a second one from the build folder would be missing."""
    link = objects.added.graph["link"]["inputs"] if objects.added else []
    folder, needed = objects.folder.path, library.needed()
    for path in (*linked, *(folder / name for name in link)):
        is_needed = any(name.startswith(path.name) or path.name.startswith(name) for name in needed)
        if is_needed and Path(os.path.normpath(path)).is_relative_to(folder):
            raise KilnError(
                f"the library needs {path.name}, which CMakeLists.txt builds as a shared library "
                "and a variant does not hold; make that target STATIC",
                "cmake-addition",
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

        raise undefined_error(objects.project, objects.backend, library, symbols)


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
