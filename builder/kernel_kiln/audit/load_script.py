"""What the load audit runs: `load_script.py VARIANT ANSWER PACKAGE=MODULE...`.

It imports nothing of Kiln's, and writes what it finds to the JSON file ANSWER. Beside that,
modules.json lists modules of the kernel whose names are wanted.
"""

import ctypes
import importlib
import importlib.util
import inspect
import json
import logging
import mmap
import os
import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

_REPOSITORY = "kiln/audited"
_ANY_DEVICE = (
    "Autograd",
    "BackendSelect",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)


def load(variant: Path, needs: list[str], answer: dict[str, Any]) -> None:
    metadata = json.loads((variant / "metadata.json").read_bytes())
    for package, _, module in (need.partition("=") for need in needs):
        if not importlib.util.find_spec(module):
            answer["skipped"] = f"{package} is not installed"
            return
    kernels = importlib.import_module("kernels")
    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    backend = "cpu" if metadata["backend"]["type"] == "cpu" else None
    # So that a crash's message is the last line of standard error.
    logging.disable(logging.WARNING)
    # Loaders before 0.19 ignore this key, and would fail on an archive or a dependency.
    needed = str(metadata.get("kernels-minver"))
    if _numbers(kernels.__version__) < min(_numbers(needed), (0, 19)):
        answer["skipped"] = f"it needs kernels {needed}, and this is {kernels.__version__}"
        return
    if not _accepts_name(kernels, backend):
        where = f"under Torch {torch.__version__}" if torch else "here"
        answer["skipped"] = f"get_kernel does not take that name {where}"
        return
    libraries = sorted(variant.rglob("*.so"))
    if torch:
        answer["ops"] = _library_ops(torch, variant, libraries)
        _watch_python_ops(torch, variant, answer["ops"])
    # This machine's GPU need not be one of the kernel's. Older loaders do not ask.
    can_skip = "check_arch" in inspect.signature(kernels.get_kernel).parameters
    options = {"check_arch": False} if can_skip else {}
    if _numbers(kernels.__version__) < (0, 17):
        # Its get_kernel drops `backend=` for a local build, and a CUDA Torch then finds no CPU one.
        kernel = kernels.get_local_kernel(_audited_folder(), backend=backend)
    else:
        kernel = kernels.get_kernel(
            _REPOSITORY, version=metadata["version"], backend=backend, **options
        )
    # Other builders give a noarch kernel a namespace that is not its id.
    generated = sys.modules.get(f"{metadata['id']}._ops")
    if prefixed := getattr(generated, "add_op_namespace_prefix", None):
        answer["prefix"] = prefixed("")
    prefix = answer.get("prefix", f"{metadata['id']}::")
    found = _ask_dispatcher(torch, prefix, metadata["backend"]["type"]) if torch else {}
    answer["dispatcher"] = {**found, **_plain_functions(getattr(generated, "ops", None), libraries)}
    if torch:
        answer["layers"] = _layers(torch, kernel)
    wanted = json.loads(Path(sys.argv[2]).with_name("modules.json").read_bytes())
    names = {name: _names_in(f".{name}", kernel) for name in wanted}
    answer["stand_ins"] = {name: found for name, found in names.items() if found is not None}


def _names_in(module: str, kernel: ModuleType) -> list[str] | str | None:
    """None if it says that it is for another backend, and the message of any other error."""
    try:
        return dir(importlib.import_module(module, kernel.__name__))
    except Exception as error:
        is_meant = isinstance(error, ImportError) and error.name == f"{kernel.__name__}{module}"
        return None if is_meant else f"{type(error).__name__}: {error}"


def _layers(torch: Any, kernel: ModuleType) -> dict[str, Any]:
    """What `kernelize` asks of each class in the kernel's `layers`."""
    is_exported = "layers" in getattr(kernel, "__all__", ())
    layers = getattr(kernel, "layers", None)
    is_imported = layers is not None
    if not is_imported:
        with suppress(Exception):
            layers = importlib.import_module(".layers", kernel.__name__)
    listed = getattr(layers, "__all__", None)
    public = [name for name in dir(layers) if not name.startswith("_")] if layers else []
    base = torch.nn.Module
    classes = {}
    for name in public if listed is None else listed:
        layer = getattr(layers, name, None)
        if not isinstance(layer, type):
            continue
        # Unless `__all__` lists it, a class of Torch's or an autograd function is there to be used.
        is_own = layer.__module__.partition(".")[0] == kernel.__name__.partition(".")[0]
        is_like_layer = issubclass(layer, base) or inspect.isfunction(vars(layer).get("forward"))
        if is_like_layer and (is_own or listed is not None):
            classes[name] = {
                "is_module": issubclass(layer, base),
                "has_constructor": inspect.getattr_static(layer, "__init__") is not base.__init__,
                "has_forward": getattr(layer, "forward", None) is not base.forward,
                "members": sorted(set(dir(layer)) - set(dir(base))),
                "place": _place_of(layer, kernel),
            }
    return {"classes": classes, "is_imported": is_imported, "is_exported": is_exported}


def _place_of(layer: type, kernel: ModuleType) -> str:
    with suppress(OSError, TypeError, ValueError):
        path = Path(inspect.getfile(layer)).relative_to(Path(kernel.__file__ or "").parent)
        return f"{path}:{inspect.getsourcelines(layer)[1]}"
    return "layers"


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _audited_folder() -> Path:
    return Path(os.environ["LOCAL_KERNELS"].rpartition(f"{_REPOSITORY}=")[2])


def _library_ops(torch: Any, variant: Path, libraries: list[Path]) -> dict[str, list[str]]:
    """Load each library first, alone: importing the package may register other packages' ops."""
    ops = {}
    for library in libraries:
        before = set(torch._C._dispatch_get_all_op_names())
        with suppress(OSError):
            ctypes.CDLL(str(library), os.RTLD_NOW)
        new = set(torch._C._dispatch_get_all_op_names()) - before
        ops[str(library.relative_to(variant))] = sorted(new)
    return ops


def _plain_functions(ops: Any, libraries: list[Path]) -> dict[str, list[str]]:
    """What `ops` offers without Torch's dispatcher, as a pybind11 or tvm-ffi module does."""
    if type(ops) is ModuleType:
        return {"functions": [name for name in vars(ops) if not name.startswith("__")]}
    if not hasattr(type(ops), "implements_function"):
        return {}
    # A tvm-ffi module cannot list its functions.
    names = sorted({name for library in libraries for name in _tvm_ffi_names(library)})
    return {"functions": [*filter(ops.implements_function, names)], "methods": dir(type(ops))}


def _tvm_ffi_names(library: Path) -> list[str]:
    if not library.stat().st_size:
        return []
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return [name.decode() for name in re.findall(rb"__tvm_ffi_(\w+)\0", data)]


def _ask_dispatcher(torch: Any, prefix: str, backend: str) -> dict[str, Any]:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    device = {"rocm": "CUDA", "metal": "MPS", "cuda": "CUDA", "xpu": "XPU"}.get(backend, "CPU")
    keys = (device, f"Autograd{device}", f"Quantized{device}", f"Sparse{device}", *_ANY_DEVICE)
    # `custom_op` registers a fake kernel that only raises, until it is given a real one.
    in_python = getattr(torch._library.custom_ops, "OPDEFS", {})
    unfaked = {name for name, op in in_python.items() if getattr(op, "_abstract_fn", 1) is None}
    dangling = re.findall(r"name: (\S+)", "\n".join(torch._C._dispatch_find_dangling_impls()))
    without_schema = {name for name in dangling if name.startswith(prefix)}
    ops = {}
    for name in sorted(set(torch._C._dispatch_get_all_op_names()) - without_schema):
        if name.startswith(prefix):
            base, _, overload = name.partition(".")
            ops[name.removeprefix(prefix)] = {
                "implemented": any(has_kernel(name, key) for key in keys),
                # Torch makes up the fake kernel of an op that returns nothing.
                "has_fake": (has_kernel(name, "Meta") and name not in unfaked)
                or has_kernel(name, "CompositeImplicitAutograd")
                or not torch._C._get_schema(base, overload).returns,
            }
    return {"ops": ops, "without_schema": sorted(n.removeprefix(prefix) for n in without_schema)}


def _watch_python_ops(torch: Any, variant: Path, ops: dict[str, list[str]]) -> None:
    """Note each op that the variant's own code defines, and none of a module that it imports."""
    define = torch.library.Library.define

    def watched(library: Any, schema: str, *arguments: Any, **options: Any) -> Any:
        for frame in reversed(traceback.extract_stack()):
            _, is_ours, place = frame.filename.rpartition(f"/{variant.name}/")
            if is_ours:
                name = schema.partition("(")[0].rpartition("::")[2]
                ops.setdefault(place, []).append(f"{library.ns}::{name}")
            if is_ours or frame.name == "<module>":
                break
        return define(library, schema, *arguments, **options)

    torch.library.Library.define = watched


def _accepts_name(kernels: Any, backend: str | None) -> bool:
    """Try an empty kernel of the same name, so that a broken variant is not skipped."""
    probe = _audited_folder() / "probe" / Path(sys.argv[1]).name
    probe.mkdir(parents=True)
    (probe / "__init__.py").touch()
    empty = {"name": "probe", "id": "_kiln_probe", "version": 1, "license": ""}
    empty |= {"python-depends": [], "backend": {"type": "cpu"}}
    (probe / "metadata.json").write_text(json.dumps(empty))
    try:
        kernels.get_local_kernel(probe.parent, backend=backend)
    # Where no name fits, 0.16 takes the folder itself for a variant, and finds no metadata.
    except (OSError, ValueError):
        return False
    return True


def main() -> None:
    variant, answer_file = map(Path, sys.argv[1:3])
    answer: dict[str, Any] = {}
    try:
        load(variant, sys.argv[3:], answer)
    except Exception as error:
        where = ""
        for frame in traceback.extract_tb(error.__traceback__):
            _, is_ours, place = frame.filename.rpartition(f"/{variant.name}/")
            if is_ours:
                where = f" ({place}:{frame.lineno})"
        answer["error"] = f"{type(error).__name__}: {' '.join(str(error).split())}{where}"
    answer["imported"] = sorted({name.partition(".")[0] for name in list(sys.modules)})
    answer_file.write_text(json.dumps(answer))
    sys.exit("error" in answer)


if __name__ == "__main__":
    main()
