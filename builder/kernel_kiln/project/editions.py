"""Recognise editions 1 to 3 of `build.toml`, which do not say what they are."""

from typing import Any

from kernel_kiln.project.validators import as_table

NEWEST_EDITION = 6

_TABLES = {"general", "torch", "tvm-ffi", "kernel", "header-library"}
_ONLY_IN_2 = {"universal", "cuda-minver", "cuda-maxver"}
_GENERAL_2 = {"name", "python-depends", "hub"}
_GENERAL_3 = {*_GENERAL_2, "version", "license", "backends", "upstream", "cuda", "neuron", "xpu"}
_BINDING_3 = {"src", "include", "pyext", "minver", "maxver"}


def older_edition(document: dict[str, Any]) -> int | None:
    """Judge by the keys alone. A file with a key that no old edition has is a newer one."""
    general, torch = as_table(document.get("general")), as_table(document.get("torch"))
    sections = [as_table(section) for section in as_table(document.get("kernel")).values()]
    languages = [str(section["language"]) for section in sections if "language" in section]
    has_backend = any("backend" in section for section in sections)
    if "name" not in general or "edition" in general or not document.keys() <= _TABLES:
        return None
    if "backends" in general:
        binding = torch.keys() | as_table(document.get("tvm-ffi")).keys()
        fits = general.keys() <= _GENERAL_3 and binding <= _BINDING_3 and not languages
        return 3 if fits and optional_in_3(document) else None
    if general.keys() & _ONLY_IN_2 or (has_backend and general.keys() <= _GENERAL_2):
        return 2
    is_newer = any(language.startswith(("cpp-", "rust-")) for language in languages)
    if len(general) == 1 and not is_newer and (sections or "universal" in torch):
        return 1
    return None


def optional_in_3(document: dict[str, Any]) -> list[str]:
    """What edition 4 requires, and this file leaves out."""
    missing = [key for key in ("version", "license") if key not in document["general"]]
    return missing if document.keys() & {"torch", "tvm-ffi"} else [*missing, "framework"]
