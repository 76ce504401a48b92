"""After a link, and before anything is installed: is every function there?"""

from collections.abc import Sequence
from pathlib import Path

from kernel_kiln import storage
from kernel_kiln.compile.objects import Objects
from kernel_kiln.console import some_of, warn
from kernel_kiln.errors import KilnError
from kernel_kiln.project.reader import read_project

_CUDA_LIBRARIES = ("cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl", "nvrtc")


def calls_cuda_libraries(path: Path) -> bool:
    """Whether it needs cuBLAS or the like, and lacks the libtorch_cuda that brings those."""
    from kernel_kiln.check.symbols import SharedLibrary

    library = SharedLibrary(path)
    is_calling = any(name.startswith(_CUDA_LIBRARIES) for name in library.unversioned_imports())
    return is_calling and "libtorch_cuda.so" not in library.needed()


def refuse_undefined(objects: Objects, path: Path, linked: Sequence[Path]) -> None:
    """A shared library may leave any symbol undefined, so the linker does not object."""
    from kernel_kiln.check.symbols import SharedLibrary
    from kernel_kiln.check.unresolved import unresolved

    library = SharedLibrary(path)
    symbols = unresolved(library, objects.toolchain.torch, linked)
    if symbols is None:
        warn("undefined symbols were not checked, since a library that is linked cannot be found")
    elif symbols:
        from kernel_kiln.check.linked import undefined_error

        project = read_project(objects.folder.root)
        raise undefined_error(project, objects.toolchain.backend, library, symbols)


def mention_unwritten(objects: Objects, path: Path, shapes: Sequence[str]) -> None:
    """Warn of what is declared and not written. The sources are parsed only after they change."""
    from kernel_kiln.check import linked
    from kernel_kiln.check.symbols import SharedLibrary

    backend, strict = objects.toolchain.backend, objects.settings.strict
    if not linked.has_parser():
        if strict:
            raise KilnError(
                "--strict needs a parser; run `pip install tree-sitter tree-sitter-cpp`"
            )
        return
    store, key = objects.folder.state / f"unwritten-{backend}.json", storage.fingerprint(shapes)
    saved = storage.load(store)
    if not saved or saved["key"] != key:
        found = linked.warnings(read_project(objects.folder.root), backend, SharedLibrary(path))
        saved = {"key": key, "problems": [[problem.name, str(problem)] for problem in found]}
        storage.save(store, saved)
    names = list(dict.fromkeys(name for name, _ in saved["problems"]))
    if names and strict:
        title = f"the ops for {backend} are incomplete; mend these, or build without --strict:"
        raise KilnError("\n  ".join([title, *(text for _, text in saved["problems"])]))
    if names:
        warn(f"incomplete for {backend}: {some_of(names)}; `kiln check` says how")
