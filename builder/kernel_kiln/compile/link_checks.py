"""After a link, and before anything is installed: is every function there?"""

import os
from collections.abc import Sequence
from pathlib import Path

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.compile.objects import Objects
from kernel_kiln.plan.ops_name import PLACEHOLDER, TORCH_MACRO
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.toolchain.free_threading import how_to_get_parser
from kernel_kiln.util import storage
from kernel_kiln.util.console import some_of, warn
from kernel_kiln.util.diagnostics import KilnError

_CUDA_LIBRARIES = ("cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl", "nvrtc")


def calls_cuda_libraries(library: SharedLibrary, provider: Path) -> bool:
    """Whether it needs cuBLAS or the like, and lacks the `provider` that brings those."""
    is_calling = any(name.startswith(_CUDA_LIBRARIES) for name in library.unversioned_imports())
    return is_calling and provider.name not in library.needed()


def refuse_misnamed_module(objects: Objects, library: SharedLibrary, name: str) -> None:
    """Python would import Kiln's empty module in its place."""
    if objects.plan.framework.name != "pybind11":
        return
    modules = {f.removeprefix("PyInit_") for f in library.functions() if f.startswith("PyInit_")}
    if others := sorted(m for m in modules - {name, PLACEHOLDER} if m.isidentifier()):
        raise KilnError(
            f"the sources name their module {others[0]}, and each build needs a name of its own; "
            f"write PYBIND11_MODULE({TORCH_MACRO}, ...)"
        )


def refuse_unshipped(objects: Objects, library: SharedLibrary, linked: Sequence[Path]) -> None:
    """A variant holds one library, so a second one from the build folder would be missing."""
    link = objects.added.graph["link"]["inputs"] if objects.added else []
    folder = objects.folder.path
    for path in (*linked, *(folder / name for name in link)):
        is_needed = any(
            name.startswith(path.name) or path.name.startswith(name) for name in library.needed()
        )
        if is_needed and Path(os.path.normpath(path)).is_relative_to(folder):
            raise KilnError(
                f"the library needs {path.name}, which CMakeLists.txt builds as a shared library "
                "and a variant does not hold; make that target STATIC"
            )


def refuse_executable_stack(library: SharedLibrary) -> None:
    if library.has_executable_stack():
        raise KilnError(
            "the library would make the stack of the whole process executable, which newer systems "
            "refuse; remove `-z execstack` from LDFLAGS"
        )


def refuse_newer_runtime(objects: Objects, library: SharedLibrary) -> None:
    """The linker found each version in the compiler's runtime. Python may load an older one."""
    from kernel_kiln.toolchain import runtime
    from kernel_kiln.toolchain.probes import Probes

    folder, needed = objects.folder, library.needed_versions()
    probes = Probes(folder.state / "probes", folder.digests, objects.settings.variables)
    for name, loaded in runtime.loaded_runtimes(
        probes, objects.plan.framework.core_library
    ).items():
        if missing := runtime.missing_versions(needed.get(name, ()), loaded):
            probes.forget()
            cxx = objects.toolchain.cxx
            user = f"the library that {cxx} built"
            raise ToolchainError(
                runtime.too_old(user, missing, loaded, runtime.compilers_copy(cxx, name))
            )


def refuse_undefined(objects: Objects, library: SharedLibrary, linked: Sequence[Path]) -> None:
    """A shared library may leave any symbol undefined, so the linker does not object."""
    from kernel_kiln.check.unresolved import unresolved

    symbols = unresolved(
        library, objects.toolchain.torch, [*objects.plan.framework.libraries, *linked]
    )
    if symbols is None:
        warn("undefined symbols were not checked, since a library that is linked cannot be found")
    elif symbols:
        from kernel_kiln.check.linked import undefined_error

        raise undefined_error(objects.project, objects.toolchain.backend, library, symbols)


def mention_unwritten(objects: Objects, library: SharedLibrary, shapes: Sequence[str]) -> None:
    """Warn of what is declared and not written. The sources are parsed only after they change."""
    from kernel_kiln.check import linked

    backend, strict = objects.toolchain.backend, objects.settings.strict
    if not linked.has_parser():
        if strict:
            raise KilnError(f"--strict needs a parser; {how_to_get_parser()}")
        return
    store, key = objects.folder.state / f"unwritten-{backend}.json", storage.fingerprint(shapes)
    saved = storage.load(store)
    if not saved or saved["key"] != key:
        found = linked.warnings(objects.project, backend, library)
        saved = {"key": key, "problems": [[each.subject, each.labelled()] for each in found]}
        storage.save(store, saved)
    names = list(dict.fromkeys(name for name, _ in saved["problems"]))
    if names and strict:
        title = f"the ops for {backend} are incomplete; mend these, or build without --strict:"
        raise KilnError("\n  ".join([title, *(text for _, text in saved["problems"])]))
    if names:
        warn(f"incomplete for {backend}: {some_of(names)}; `kiln check` says how")
