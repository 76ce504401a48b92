"""`kiln update-build`: rewrite a `build.toml` of any edition in the newest."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tomlkit.exceptions import TOMLKitError

from kernel_kiln.project.config_file import ConfigError, first_errors, parse, read_text, shown
from kernel_kiln.project.editions import NEWEST_EDITION, older_edition
from kernel_kiln.project.schema import FRAMEWORKS, NAME_PATTERN, find_errors
from kernel_kiln.project.toml_editor import Names, TomlEditor
from kernel_kiln.project.validators import as_table
from kernel_kiln.util import KilnError, Version, storage

# Each step edits the text, and yields notes on its less obvious changes.
_Step = Callable[[dict[str, Any], TomlEditor], Iterable[str]]
_UNIVERSAL = ["cann", "cpu", "cuda", "metal", "neuron", "rocm", "xpu"]
_CUDA_PACKAGE = "nvidia-cutlass-dsl"
_VERSION_KEYS = ("minver", "maxver", "cuda-minver", "stable-abi")


class Update(NamedTuple):
    old_edition: int
    notes: list[str]


def update_build(root: Path, license_name: str | None = None) -> Update:
    file = _EditedFile(root.resolve() / "build.toml")
    general = as_table(file.document.get("general"))
    edition = older_edition(file.document) or general.get("edition", 4)
    if license_name is not None and general.get("license", license_name) != license_name:
        file.notes.append("--license has no effect, since build.toml has a licence")
    if edition == 1:
        file.apply(_edition_1_to_2)
    if edition in (1, 2):
        file.apply(_edition_2_to_3)
    if edition in (1, 2, 3):
        file.apply(_edition_3_to_4)
    if "edition" not in general and "name" in general:
        file.apply(_use_current_names)
        if "license" not in general:
            file.apply(partial(_add_license, license_name))
    # Report errors in the terms that the author used, before `backend` becomes `language`.
    file.check()
    if edition != NEWEST_EDITION:
        file.apply(_use_two_numbers)
        file.apply(_to_edition_6)
        file.check()
        file.save()
    return Update(edition, file.notes)


class _EditedFile:
    """A `build.toml` that is changed in memory, step by step, and saved only if it is valid."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._original = self._text = read_text(path)
        self.document = parse(path, self._text)
        self.notes: list[str] = []

    def apply(self, step: _Step) -> None:
        try:
            editor = TomlEditor(self._text)
            self.notes += step(self.document, editor)
        except (KilnError, TOMLKitError) as error:
            raise KilnError(f"{self._path}: {error}", "cannot-update") from None
        self._text = editor.text
        try:
            self.document = parse(self._path, self._text)
        except KilnError:
            fix = "give each table a [header] of its own, and use the keys of one edition only"
            message = f"{self._path} cannot be updated as it is laid out; {fix}"
            raise KilnError(message, "cannot-update") from None

    def check(self) -> None:
        if errors := first_errors(find_errors(self.document)):
            # The lines are those of the file on disk.
            raise ConfigError(self._path, self._original, errors)

    def save(self) -> None:
        path = self._path
        if path.is_symlink():
            raise KilnError(f"{path} is a link; update {path.resolve()} instead", "cannot-update")
        encoding = "utf-8-sig" if path.read_bytes().startswith(codecs.BOM_UTF8) else "utf-8"
        mode = path.stat().st_mode
        storage.write_atomically(path, self._text.encode(encoding))
        path.chmod(mode)


def _edition_1_to_2(document: dict[str, Any], editor: TomlEditor) -> Iterator[str]:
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


def _edition_2_to_3(document: dict[str, Any], editor: TomlEditor) -> Iterator[str]:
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


def _edition_3_to_4(document: dict[str, Any], editor: TomlEditor) -> Iterator[str]:
    if "version" not in document["general"]:
        editor.insert("version", 1, beside=("general", "name"))
        yield "added version = 1, which makes v1 the branch for uploads"
    if not document.keys() & FRAMEWORKS:
        editor.append_table(("torch-noarch",), {})
        unused = "; its [kernel] sections are not compiled" if document.get("kernel") else ""
        yield f"added [torch-noarch], since there was no framework table{unused}"


def _use_current_names(document: dict[str, Any], editor: TomlEditor) -> Iterator[str]:
    old = str(document["general"]["name"])
    new = old.replace("_", "-")
    if new != old and re.fullmatch(NAME_PATTERN, new):
        editor.replace(("general", "name"), value=new)
        yield f"renamed the kernel {old} to {new}; its Python package keeps the underscores"
    for name, section in as_table(document.get("kernel")).items():
        depends = as_table(section).get("depends")
        if isinstance(depends, list) and "cutlass_sycl" in depends:
            index = depends.index("cutlass_sycl")
            editor.replace_entry(("kernel", name, "depends"), index, "sycl_tla")
            yield f"renamed cutlass_sycl to sycl_tla in kernel.{name}.depends"


def _add_license(name: str | None, document: dict[str, Any], editor: TomlEditor) -> Iterator[str]:
    if not name:
        message = "general.license is required since edition 4"
        raise KilnError(f"{message}; pass it, as in `--license Apache-2.0`", "cannot-update")
    neighbour = "version" if type(document["general"].get("version")) is int else "name"
    editor.insert("license", name, beside=("general", neighbour))
    yield f"added the licence {name}"


def _use_two_numbers(document: dict[str, Any], editor: TomlEditor) -> Iterator[str]:
    """Kiln reads any spelling, but a kernel-builder that knows edition 6 needs two numbers."""
    for names, old in _versions(document):
        new = str(Version.declared(old))
        if new != old:
            editor.replace(names, value=new)
            yield f"changed {'.'.join(names)} from {old!r} to {new!r}, as edition 6 spells it"


def _versions(table: dict[str, Any], names: Names = ()) -> Iterator[tuple[Names, str]]:
    """Each version in a document that has been checked, with its key."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _versions(value, (*names, name))
        elif name in _VERSION_KEYS or names == ("torch", "stable-abi"):
            yield (*names, name), value


def _to_edition_6(document: dict[str, Any], editor: TomlEditor) -> Iterable[str]:
    if "edition" in document["general"]:
        editor.replace(("general", "edition"), value=NEWEST_EDITION)
    else:
        editor.insert("edition", NEWEST_EDITION, beside=("general", "version"))
    for name, section in document.get("kernel", {}).items():
        language = f"cpp-{section['backend']}"
        editor.replace(("kernel", name, "backend"), name="language", value=language)
    return ()
