"""The process that builds one extension. It reads the request from its standard input."""

import importlib.util
import json
import os
import shlex
import signal
import sys
from pathlib import Path

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.build import Extension, build_extension
from kernel_kiln.compile.lookups import Lookups
from kernel_kiln.compile.preparation import prepare_next_edits
from kernel_kiln.jit import flags, project
from kernel_kiln.jit.cache import Cache, publish
from kernel_kiln.jit.objects import KeptObjects
from kernel_kiln.jit.request import CUDA_SUFFIXES, Built, Request
from kernel_kiln.jit.shared_binding import NEEDS_OWN_BINDING, mentions_pybind11, shared_form
from kernel_kiln.plan.ops_name import TORCH_MACRO
from kernel_kiln.settings import Settings, read_settings
from kernel_kiln.toolchain.torch import find_torch
from kernel_kiln.util import KilnError, diagnostic_of, process, say, show, storage


def main(torch_site: str, parent: int) -> None:
    process.parent_death_setter(signal.SIGTERM)()
    if os.getppid() != parent:
        return
    torch = importlib.util.find_spec("torch")
    if not (torch and torch.origin and Path(torch.origin).parents[1] == Path(torch_site)):
        sys.path.insert(0, torch_site)
    with open(0, "r+b", buffering=0, closefd=False) as mailbox:
        try:
            built = build(Request(*json.loads(mailbox.read())))
        except (KilnError, OSError) as error:
            show(diagnostic_of(error))
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(130)
        mailbox.truncate(mailbox.seek(0))
        mailbox.write(json.dumps(built).encode())


def build(request: Request) -> Built:
    backend = "cuda" if request.with_cuda else "cpu"
    # cpp_extension neither optimises nor defines NDEBUG, unless it is asked to.
    has_cu = any(name.endswith(CUDA_SUFFIXES) for name in (*request.paths, *request.texts))
    cmake_args = "-DCMAKE_CXX_FLAGS_RELEASE=" + (" -DCMAKE_CUDA_FLAGS_RELEASE=" if has_cu else "")
    # Kiln keeps the objects itself, so a compiler cache would only add to each miss.
    fixed = {"KILN_BACKEND": backend, "KILN_CACHE": "none", "CMAKE_ARGS": cmake_args}
    settings = read_settings(request.variables | fixed)
    cache = Cache.writable(request.folder)
    # The ranks of one job all ask for the same, and one of them should compile it.
    with cache.one_at_a_time(request), cache.workspace(backend, str(find_torch())) as root:
        try:
            extension, copied = _build_in(root, request, settings, cache)
        finally:
            prepare_next_edits(root / settings.build_folder, settings)
        if extension.library:
            path = publish(extension.library, f"{request.name}.so", request.folder, cache)
        else:
            path = publish(_link_program(extension, request), request.name, request.folder, cache)
        cache.trim_to(settings.cache_size)
    return Built(str(path), _own_inputs(extension) | copied, _own_lookups(extension))


def _build_in(
    root: Path, request: Request, settings: Settings, cache: Cache
) -> tuple[Extension, dict[str, str]]:
    """Also return the digests of the caller's files that were compiled as copies."""
    kept = KeptObjects(cache, root, root / settings.build_folder, str(settings.backend))

    def build_written(*, names_all: bool = False) -> Extension:
        adapter = flags.Adapter(request, root, names_all=names_all, then=kept.restore)
        extension = build_extension(root, settings, adapter, link=not request.is_standalone)
        kept.save()
        if not (names_all or request.is_standalone) and _missed_name(extension):
            return build_written(names_all=True)
        return extension

    form = shared_form(request)
    # Only compiling shows whether the shared binding knows the functions' types.
    has_other_types = cache.objects / storage.fingerprint([form, request.cxx_flags])[:32]
    if form and not has_other_types.exists():
        project.write(root, request, {form.source: form.text})
        if not mentions_pybind11(root, form, request):
            extension = build_written()
            assert extension.library is not None
            if NEEDS_OWN_BINDING not in SharedLibrary(extension.library).unversioned_imports():
                return extension, form.copied
            storage.write_atomically(has_other_types, b"")
    project.write(root, request, {})
    return build_written(), {}


def _missed_name(extension: Extension) -> bool:
    """Whether a source reached the name's macro by an include that only the compiler follows."""
    root, flag = extension.objects.project.root, f"-D{TORCH_MACRO}="
    for unit in extension.units:
        if not any(word.startswith(flag) for word in unit["command"]):
            own = extension.records.own_files(unit["inputs"])
            if any(TORCH_MACRO.encode() in (root / path).read_bytes() for path in own):
                return True
    return False


def _link_program(extension: Extension, request: Request) -> Path:
    objects = extension.objects
    folder, settings = objects.folder, objects.settings
    program = folder.path / "program"
    command = [str(objects.toolchain.cxx.path), *(unit["object"] for unit in extension.units)]
    command += [*flags.for_program(objects.plan), "-o", program.name]
    if settings.show_commands:
        say(shlex.join(command))
    storage.discard(program)
    env = folder.environment(settings)
    if process.run(command, timeout=None, output="shown", cwd=folder.path, env=env).status != 0:
        raise KilnError(f"linking {request.name} failed; the errors are above", "link-failed")
    return program


def _own_inputs(extension: Extension) -> dict[str, str]:
    """What lies in the workspace has a relative path, and comes from the request."""
    inputs = {path: digest for unit in extension.units for path, digest in unit["inputs"].items()}
    return {path: inputs[path] for path in extension.records.own_files(inputs) if path[0] == "/"}


def _own_lookups(extension: Extension) -> list[Lookups]:
    def is_own(path: str) -> bool:
        return path[0] == "/" and bool(extension.records.own_files([f"{path}/-"]))

    kept = []
    for lookups in (unit["lookups"] for unit in extension.units):
        absent = {folder: names for folder, names in lookups["absent"].items() if is_own(folder)}
        kept.append(Lookups(absent=absent, unread=list(filter(is_own, lookups["unread"]))))
    return kept
