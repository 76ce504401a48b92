"""Run ./setup.py as on a CPU machine and as on a CUDA one, and note what it asks for.

`record_script.py FOLDER` writes `cpu.json` and `cuda.json` there. It imports nothing of Kiln's.
"""

import importlib
import json
import multiprocessing
import os
import re
import runpy
import sys
import sysconfig
import traceback
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import setuptools

_CUDA_VERSION = "13.0"
_GPU_ANSWERS = {
    "device_count": 1,
    "current_device": 0,
    "get_device_name": "NVIDIA A100",
    "get_device_capability": (8, 0),
    "get_device_properties": SimpleNamespace(name="NVIDIA A100", major=8, minor=0),
}
_ACTION = re.compile(
    r"subprocess|system|spawn|run_command|open|write\w*|copy\w*|shutil|extensions|append|extend"
)


def main() -> None:
    # Before the fork, so that the slow import happens once.
    importlib.import_module("torch.utils.cpp_extension")
    for machine in ("cpu", "cuda"):
        child = multiprocessing.get_context("fork").Process(target=_record, args=[machine])
        child.start()
        child.join()


def _record(machine: str) -> None:
    folder = Path(sys.argv[1])
    answer: dict[str, Any] = {"asked_for_gpu": False}
    toolkit = folder / "toolkit"
    _pretend(toolkit if machine == "cuda" else None, answer)
    given = [sys.modules["torch"].__path__[0], str(toolkit), sysconfig.get_path("include")]
    setup = partial(_note_setup, answer, Path.cwd(), given)
    script = Path("setup.py").absolute()
    sys.argv, sys.path[:0] = [script.name, "build_ext"], [str(script.parent)]
    try:
        with patch("setuptools.setup", setup), patch("distutils.core.setup", setup):
            runpy.run_path(str(script), run_name="__main__")
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(script)]
        answer |= {"error": f"{type(error).__name__}: {error}", "error_line": [1, *lines][-1]}
    (folder / f"{machine}.json").write_text(json.dumps(answer))


def _pretend(toolkit: Path | None, answer: dict[str, Any]) -> None:
    torch: Any = sys.modules["torch"]
    extensions = torch.utils.cpp_extension
    torch.cuda.is_available = lambda: toolkit is not None
    torch.version.cuda = toolkit and (torch.version.cuda or _CUDA_VERSION)
    extensions.CUDA_HOME = toolkit and str(toolkit)
    extensions.CppExtension = partial(_extension, False)
    extensions.CUDAExtension = partial(_extension, True)
    for variable in ("CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST"):
        os.environ.pop(variable, None)

    def ask(function: str, *_: Any, **__: Any) -> Any:
        if toolkit is None:
            if function == "device_count":
                return 0
            raise RuntimeError("there is no GPU")
        answer["asked_for_gpu"] |= function in ("get_device_capability", "get_device_properties")
        return _GPU_ANSWERS[function]

    for function in _GPU_ANSWERS:
        setattr(torch.cuda, function, partial(ask, function))
    if toolkit is None:
        return
    nvcc, version = toolkit / "bin/nvcc", torch.version.cuda
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V{version}.0'\n")
    nvcc.chmod(0o755)
    os.environ["CUDA_HOME"] = str(toolkit)
    os.environ["PATH"] = f"{nvcc.parent}:{os.environ.get('PATH', os.defpath)}"


def _extension(is_cuda: bool, name: str, sources: Any, *more: Any, **options: Any) -> Any:
    """Torch's own would add its folders and libraries, as Kiln does."""
    dlink = [options.pop(key, None) for key in ("dlink", "dlink_libraries")]
    options["libraries"] = [*(options.get("libraries") or ()), *(dlink[1] or ())]
    extension: Any = setuptools.Extension(name, list(map(str, sources)), *more, **options)
    extension.noted = {"is_cuda": is_cuda, "line": _line(), "links_device_code": any(dlink)}
    return extension


def _line() -> int:
    lines = [f.lineno for f in traceback.extract_stack() if Path(f.filename).name == "setup.py"]
    return lines[-1] or 1


def _does_more_than_build(command: type) -> bool:
    """Whether a command of the project's own may write files or run programs that a build needs."""
    if command.__module__.startswith(("torch.", "setuptools.")):
        return False
    # A kernel is neither cleaned nor packed in the old way.
    if re.search(r"(?i)clean|wheel|dist|test|upload", command.__name__):
        return False
    names: set[str] = set()
    for method in vars(command).values():
        names.update(getattr(getattr(method, "__code__", None), "co_names", ()))
        # What the script's other functions do is not known.
        script = getattr(method, "__globals__", {})
        own = (name for name in names if getattr(script.get(name), "__module__", "") == "__main__")
        if any(callable(script[name]) for name in own):
            return True
    return any(_ACTION.fullmatch(name) for name in names)


def _note_setup(answer: dict[str, Any], root: Path, given: list[str], **options: Any) -> None:
    def words(values: Any) -> list[str]:
        """Make the project's paths relative, and drop those of Torch, CUDA and Python."""
        kept = [str(word) for word in values or () if not any(p in str(word) for p in given)]
        for folder, short in ((root, "."), (root.parent, "..")):
            kept = [word.replace(str(folder), short) for word in kept]
        return kept

    def flag_words(values: Any) -> list[str]:
        """Drop an option such as `-isystem` with its path, or it would take the next flag."""
        kept: list[str] = []
        for value in map(str, values):
            if word := words([value]):
                kept += word
            elif not value.startswith("-") and kept and kept[-1].startswith("-"):
                kept.pop()
        return kept

    def by_name(word: Any) -> str:
        """Kiln finds a library of Torch or of the toolkit wherever it is."""
        named = re.fullmatch(r"[^-].*/lib([\w+-]+)\.(a|so[.\d]*)", str(word))
        return f"-l{named[1]}" if named and not words([word]) else str(word)

    def describe(extension: Any) -> dict[str, Any]:
        flags = extension.extra_compile_args
        flags = flags if isinstance(flags, dict) else {"cxx": flags, "nvcc": flags}
        macros = [f"-D{n}" if v is None else f"-D{n}={v}" for n, v in extension.define_macros]
        macros += [f"-U{name}" for name in extension.undef_macros]
        folders = [*extension.include_dirs, *options.get("include_dirs", ())]
        macros += [f"-I{folder}" for folder in folders]
        link = [*extension.extra_objects, *(f"-L{folder}" for folder in extension.library_dirs)]
        link += [*(f"-l{name}" for name in extension.libraries), *extension.extra_link_args]
        return {
            **{"is_cuda": False, "line": _line(), "links_device_code": "nvcc_dlink" in flags},
            **getattr(extension, "noted", {}),
            "name": extension.name,
            "sources": [os.path.normpath(path) for path in words(extension.sources)],
            "cxx": flag_words([*macros, *flags.get("cxx", ())]),
            "nvcc": flag_words([*macros, *flags.get("nvcc", ())]),
            "link": flag_words(map(by_name, link)),
        }

    folders = options.get("package_dir") or {}
    requires = options.get("install_requires") or ()
    unsupported = [key for key in ("entry_points", "scripts", "data_files") if options.get(key)]
    for command in (options.get("cmdclass") or {}).values():
        if _does_more_than_build(command):
            unsupported.append(command.__name__)
    answer |= {
        "extensions": [describe(extension) for extension in options.get("ext_modules") or ()],
        "name": str(options.get("name") or ""),
        "version": str(options.get("version") or ""),
        "license": str(options.get("license") or ""),
        "requires": words(requires.splitlines() if isinstance(requires, str) else requires),
        "modules": words([*(options.get("packages") or ()), *(options.get("py_modules") or ())]),
        "package_dir": dict(zip(folders, words(folders.values()), strict=False)),
        "arch_list": os.environ.get("TORCH_CUDA_ARCH_LIST", ""),
        "unsupported": unsupported,
    }


if __name__ == "__main__":
    main()
