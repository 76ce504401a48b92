"""The steps from editions 1 and 2 to edition 3. Each yields notes on its less obvious changes."""

from collections.abc import Iterator
from typing import Any

from kernel_kiln.project.config_errors import shown
from kernel_kiln.project.toml_editor import Names, TomlEditor
from kernel_kiln.project.validators import as_table
from kernel_kiln.util import KilnError

_UNIVERSAL = ["cann", "cpu", "cuda", "metal", "neuron", "rocm", "xpu"]
_CUDA_PACKAGE = "nvidia-cutlass-dsl"


def edition_1_to_2(document: dict[str, Any], editor: TomlEditor) -> Iterator[str]:
    torch, sections = as_table(document.get("torch")), as_table(document.get("kernel"))
    editor.insert("universal", torch.get("universal", False), beside=("general", "name"))
    if "universal" in torch:
        editor.comment_out(("torch", "universal"))
    for name, section in sections.items():
        if not (isinstance(section, dict) and "src" in section):
            continue
        names, language = ("kernel", name), section.get("language", "cuda")
        backend = "cuda" if language == "cuda-hipify" else language
        if "language" in section:
            editor.replace((*names, "language"), name="backend", value=backend)
        else:
            editor.insert("backend", backend, beside=(*names, next(iter(section))), before=True)
        if language == "cuda-hipify":
            rocm_name = f"{name}_rocm"
            if rocm_name in sections:
                message = f"[kernel.{name}] needs the name {rocm_name} for ROCm; rename that one"
                raise KilnError(message, "cannot-update")
            shared = [key for key in section if key in ("depends", "include", "rocm-archs", "src")]
            entries = {"backend": "rocm", **{key: section[key] for key in shared}}
            editor.append_table(("kernel", rocm_name), entries)
            yield f"added [kernel.{rocm_name}], the ROCm half of the cuda-hipify section {name}"
            if "rocm-archs" in section:
                editor.comment_out((*names, "rocm-archs"))
            continue
        for key in ["rocm-archs", "cuda-capabilities"] if language == "metal" else ["rocm-archs"]:
            if key in section:
                yield _drop(editor, (*names, key), section[key], f"a {backend} section")


def edition_2_to_3(document: dict[str, Any], editor: TomlEditor) -> Iterator[str]:
    general = document["general"]
    sections = map(as_table, as_table(document.get("kernel")).values())
    backends = list(dict.fromkeys(str(each["backend"]) for each in sections if "backend" in each))
    if general.get("universal") is True:
        backends = _UNIVERSAL
        yield f"a universal kernel is now a noarch kernel for {', '.join(backends)}"
        yield from _make_noarch(document, editor)
    # Any other value stays, and is reported as an error.
    if isinstance(general.get("universal"), bool):
        editor.replace(("general", "universal"), name="backends", value=backends)
    else:
        editor.insert("backends", backends, beside=("general", "name"))
    for bound in ("minver", "maxver"):
        if f"cuda-{bound}" in general:
            editor.replace(("general", f"cuda-{bound}"), name=f"cuda.{bound}")
            yield f"moved general.cuda-{bound} to general.cuda.{bound}"
    packages, names = general.get("python-depends"), ("general", "python-depends")
    if isinstance(packages, list) and _CUDA_PACKAGE in packages:
        if others := [package for package in packages if package != _CUDA_PACKAGE]:
            editor.insert("cuda.python-depends", [_CUDA_PACKAGE], beside=names)
            editor.insert("python-depends", others, beside=names)
            editor.comment_out(names)
        else:
            editor.replace(names, name="cuda.python-depends")
        yield f"moved {_CUDA_PACKAGE} to general.cuda.python-depends"


def _make_noarch(document: dict[str, Any], editor: TomlEditor) -> Iterator[str]:
    if "torch" not in document:
        editor.append_table(("torch-noarch",), {})
        return
    for key, value in as_table(document["torch"]).items():
        if key in ("src", "include", "minver", "maxver"):
            yield _drop(editor, ("torch", key), value, "a noarch kernel")
    editor.replace(("torch",), name="torch-noarch")


def _drop(editor: TomlEditor, names: Names, value: Any, holder: str) -> str:
    editor.comment_out(names)
    return f"dropped {'.'.join(names)} = {shown(value)}, which {holder} cannot have"
