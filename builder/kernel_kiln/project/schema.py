"""Which keys each edition of `build.toml` has. Editors get the same rules from json_schema.py."""

from collections.abc import Iterator
from typing import Any

from kernel_kiln.project import own_keys
from kernel_kiln.project.config_file import Key, bad_value
from kernel_kiln.project.editions import older_edition, optional_in_3
from kernel_kiln.project.limits import MAX_ENTRIES, MAX_NAME, MAX_SOURCES
from kernel_kiln.project.model import BACKENDS, NOT_HEADERS
from kernel_kiln.project.validators import (
    WHOLE_NUMBER,
    Validator,
    array,
    as_table,
    matching,
    named,
    one_of,
    satisfying,
    table,
)
from kernel_kiln.util import Diagnostic, Version
from kernel_kiln.util.versions import DECLARED

FRAMEWORKS = ("torch", "torch-noarch", "tvm-ffi", "mlx-noarch")
NAME_PATTERN = rf"[a-z][-a-z0-9]{{0,{MAX_NAME - 2}}}[a-z0-9]"
_CUTLASS = ("2_10", "3_5", "3_6", "3_8", "3_9", "4_0", "4_4", "4_5")
BUILT_IN_DEPENDS = (*NOT_HEADERS, "sycl_tla", "metal-cpp", *(f"cutlass_{v}" for v in _CUTLASS))
# The loader refuses any other name, and a name that belongs to another backend.
_PYTHON_DEPENDS = ("einops", "helion", "tvm-ffi")
_BACKEND_PYTHON_DEPENDS = {"cuda": ("nvidia-cutlass-dsl",), "neuron": ("nki",), "xpu": ("onednn",)}

_TEXT = matching(r"[^\x00]*", "a string")
_TEXTS = array(_TEXT)
_NAME = matching(
    NAME_PATTERN, f"two or more lower-case letters, digits and inner dashes, {MAX_NAME} at most"
)
_EDITION = satisfying(
    lambda value: type(value) is int and value in (5, 6),
    "5 or 6, without quotes (edition 4 leaves it out)",
    enum=[5, 6],
)
# It goes into LOCAL_KERNELS and into the card's Python, where other signs have a meaning.
_REPO_ID = matching(r"[A-Za-z0-9_./-]+", 'a repository such as "my-org/my-op"')
_VERSION = matching(DECLARED, 'a version such as "12.8"')
_TILEIRAS_VERSION = satisfying(
    lambda value: not any(_VERSION.errors(value, ())) and Version.declared(value) >= (13, 2),
    '"13.2" or a later version',
    **_VERSION.schema,
)
# Both kinds of git URL have a scheme, or the form user@host:path.
GIT_URL = matching(
    r"(https?|git|ssh|git\+ssh|git\+https?)://[^\s/]\S*|[^\s@/:]+@[^\s/:]+:\S+", "a git URL"
)
_CLONE_URL = matching(r"(https?|git|ssh|file)://\S+|\w[^\s@/:]*@[^\s/:]+:\S+", "a git URL")
_CAPABILITIES = array(
    matching(r"[0-9]{1,2}\.[0-9][af]?(\+PTX)?", 'a capability such as "8.0", "9.0a" or "12.0+PTX"')
).about('The GPU architectures to compile for, such as "8.0", "9.0a" or "12.0+PTX".')
_INNER_FOLDER = matching(r"(?!/)(?!(.*/)?\.\.(/|$))[^\x00\n]+", "a relative folder, without `..`")
_RELATIVE_FOLDER = matching(r"(?!/)[^\x00\n]+", "a relative folder")
_RELEASE = matching(r"[A-Za-z0-9][\w.-]*==\d[\w.+]*", 'one release, such as "name==1.2.0"')
_COMMIT = matching(r"[0-9a-f]{40}", "all 40 digits of a commit, since a tag can move")

_SOURCES = array(_TEXT, MAX_SOURCES).about("The source files. An entry may hold *, ? and **.")
_PYEXT = {"pyext": _TEXTS.about("The extensions of the files to package beside .py files.")}
_CPP = {
    "src": _SOURCES,
    "include": _TEXTS.about("The folders to search for headers."),
    "cxx-flags": _TEXTS.about("More compiler flags for the C++ files."),
}
_BUILT = _CPP | own_keys.SECTION_KEYS
_RUST = {"src": _SOURCES, "cargo-manifest": _TEXT.about("The path of Cargo.toml.")}
_LANGUAGES: dict[str, dict[str, Validator]] = {
    "cpp-cpu": _BUILT | own_keys.MACHINES,
    "cpp-cuda": {
        **_BUILT,
        **own_keys.MACHINES,
        "cuda-flags": _TEXTS.about("More nvcc flags for the .cu files."),
        "cuda-capabilities": _CAPABILITIES,
        "cuda-minver": _VERSION.about("An older CUDA toolkit leaves this section out."),
    },
    "cpp-rocm": {
        **_CPP,
        "hip-flags": _TEXTS.about("More compiler flags for the HIP files."),
        "rocm-archs": _TEXTS.about("The AMD GPU architectures to compile for."),
    },
    "cpp-metal": _CPP,
    "cpp-xpu": {**_CPP, "sycl-flags": _TEXTS.about("More compiler flags for the SYCL files.")},
    "rust-cpu": _RUST,
    "rust-cuda-oxide": {**_RUST, "cuda-capabilities": _CAPABILITIES},
    "rust-cutile": {**_RUST, "tileiras-minver": _TILEIRAS_VERSION.about("The oldest tileiras.")},
}
_REQUIRED_IN_SECTION = ("src", "depends", "cargo-manifest", "tileiras-minver")


def find_errors(document: dict[str, Any]) -> Iterator[Diagnostic]:
    edition = older_edition(document)
    if edition is None:
        yield from _errors(document)
    elif edition < 3 or len(optional_in_3(document)) > 1:
        message = f"this file is of edition {edition}, and Kiln builds 4 and later"
        yield Diagnostic("old-edition", message, command="kiln update-build")
    else:
        # With only one thing missing, this is as likely a mistake in a file of edition 4.
        (omitted,) = optional_in_3(document)
        for error in _errors(document):
            if error.key == (() if omitted == "framework" else ("general", omitted)):
                error = error._replace(hint="if the file is of edition 3, run `kiln update-build`")
            yield error


def _errors(document: dict[str, Any]) -> Iterator[Diagnostic]:
    general = as_table(document.get("general"))
    sections = {name: as_table(each) for name, each in as_table(document.get("kernel")).items()}
    edition = general.get("edition", 4)
    if "edition" in general and any(_EDITION.errors(edition, ())):
        # The rest can still be checked, as the edition that it looks like.
        edition = 5 if any("backend" in section for section in sections.values()) else 6
    libraries = [name[:MAX_NAME] for name in as_table(document.get("header-library"))]
    section = SectionKinds(edition, one_of(*BUILT_IN_DEPENDS, *libraries[:MAX_ENTRIES]))
    yield from document_validator(edition, Validator(section.errors, {})).errors(document, ())

    # The remaining rules compare several tables, and the JSON Schema leaves them out.
    frameworks = [name for name in FRAMEWORKS if name in document]
    backends = general.get("backends")
    is_not_metal = isinstance(backends, list) and any(name != "metal" for name in backends)
    if frameworks == ["mlx-noarch"] and is_not_metal:
        yield bad_value(("general", "backends"), 'an [mlx-noarch] kernel may list only "metal"')
    for name, keys in sections.items():
        if str(keys.get("language")).startswith("rust-") and "tvm-ffi" not in document:
            yield bad_value(("kernel", name, "language"), "Rust needs the framework [tvm-ffi]")
    tables = [*(as_table(document[name]) for name in frameworks), *sections.values()]
    counts = [len(each["src"]) for each in tables if isinstance(each.get("src"), list)]
    # A single list that is too long has been reported already.
    if max(counts, default=0) <= MAX_SOURCES < sum(counts):
        limit = f"Kiln takes at most {MAX_SOURCES:,}; headers need not be listed"
        yield bad_value(("kernel",), f"the sections list {sum(counts):,} sources, and {limit}")


def document_validator(edition: int, section: Validator) -> Validator:
    torch = table({**_BUILT, **_PYEXT, **_bounds("Torch"), "stable-abi": _stable_abi(edition)})
    archs = _TEXTS.about("The GPU architectures to name in the metadata.")
    noarch = table({**_PYEXT, "cuda_capabilities": archs, "rocm_archs": archs})
    tvm_ffi = table({**_BUILT, **_PYEXT}, required=["src"] if edition < 6 else [])
    fields = {
        "general": _general(edition).about("What the kernel is, and what it needs."),
        "torch": torch.about("The binding to Torch, which is built for every backend."),
        "torch-noarch": noarch.about("Marks a Torch kernel that has nothing to compile."),
        "tvm-ffi": tvm_ffi.about("The binding to tvm-ffi, which is built for every backend."),
        "kernel": named(section).about("Sections: sources that share a backend and flags."),
        "header-library": named(_HEADER_LIBRARY).about("More libraries that `depends` may name."),
        **own_keys.TABLES,
    }
    if edition >= 6:
        fields["mlx-noarch"] = table(_PYEXT).about("Marks an MLX kernel, which is for Metal alone.")
    document = table(fields, required=["general"])
    return document.with_rule(_one_framework, oneOf=_requiring_each(*FRAMEWORKS))


def _requiring_each(*keys: str) -> list[dict[str, list[str]]]:
    return [{"required": [key]} for key in keys]


def _one_framework(document: Any, _: Key) -> Iterator[Diagnostic]:
    frameworks = [name for name in FRAMEWORKS if name in document]
    expected = "expected one framework table, such as [torch] or [torch-noarch]"
    if not frameworks:
        yield Diagnostic("missing-key", f"{expected}; found none")
    elif len(frameworks) > 1:
        yield bad_value((frameworks[-1],), f"{expected}; found [{'] and ['.join(frameworks)}]")


def _bounds(tool: str) -> dict[str, Validator]:
    return {
        "minver": _VERSION.about(f"The oldest {tool} release that can build the kernel."),
        "maxver": _VERSION.about(f"The newest {tool} release that can build the kernel."),
    }


def _general(edition: int) -> Validator:
    def packages(*own: str) -> dict[str, Validator]:
        names = array(one_of(*own, *_PYTHON_DEPENDS))
        return {"python-depends": names.about("The Python packages that the kernel imports.")}

    other_kernels = array(KERNEL_DEPENDENCY).about("The other kernels that this one loads.")
    kernels = {"kernel-depends": other_kernels} if edition >= 5 else {}
    backends = array(one_of(*BACKENDS), if_empty='list at least one backend, such as "cpu"')
    hub = {
        "repo-id": _REPO_ID.about('The repository, such as "my-org/my-op".'),
        "branch": _TEXT.about("The branch to upload to, in place of the version's."),
    }
    fields = {
        "name": _NAME.about("The kernel's name: lower-case letters, digits and inner dashes."),
        "version": WHOLE_NUMBER.about("The version of the kernel's API."),
        "edition": _EDITION.about("The edition of this file's format. Edition 4 leaves it out."),
        "license": _TEXT.about('The kernel\'s licence, such as "Apache-2.0".'),
        "backends": backends.about("The backends that the kernel supports."),
        "upstream": GIT_URL.about("The git URL of the project that the code comes from."),
        "source": GIT_URL.about("The git URL of this kernel's own sources."),
        "hub": table(hub).about("Where the kernel is published on the Kernel Hub."),
        **packages(),
        **kernels,
    }
    for backend, own in _BACKEND_PYTHON_DEPENDS.items():
        keys = packages(*own) | kernels | (_bounds("CUDA") if backend == "cuda" else {})
        fields[backend] = table(keys).about(f"What only the {backend} backend needs.")
    if edition >= 5:
        fields["tpu"] = table(packages()).about("What only the tpu backend needs.")
    if edition >= 6:
        fields["build-layout"] = one_of("files", "zip").about("How a release stores its files.")
    return table(fields, required=["name", "version", "license", "backends"])


def _version_or_revision(value: Any, key: Key) -> Iterator[Diagnostic]:
    if isinstance(value, dict) and ("version" in value) == ("revision" in value):
        yield bad_value(key, "give each entry exactly one of version and revision")


KERNEL_DEPENDENCY = table(
    {
        "repo-id": _TEXT.about("That kernel's repository on the Kernel Hub."),
        "version": WHOLE_NUMBER.about("The version of that kernel's API."),
        "revision": _TEXT.about("A branch, tag or commit, in place of a version."),
    },
    required=["repo-id"],
).with_rule(_version_or_revision, oneOf=_requiring_each("version", "revision"))


def _origin_and_name(value: Any, key: Key) -> Iterator[Diagnostic]:
    if not isinstance(value, dict):
        return
    origin = value.keys() & {"path", "package", "git", "commit"}
    if origin not in ({"path"}, {"package"}, {"git", "commit"}):
        yield bad_value(key, "give either path, or package, or git and commit")
    if key[-1] in NOT_HEADERS:
        yield bad_value(key, "that name is taken; choose another")


_LIBRARY_FOLDERS = array(_INNER_FOLDER, if_empty="list at least one folder, or remove the key")
_HEADER_LIBRARY = table(
    {
        "path": _RELATIVE_FOLDER.about("The folder that holds the library, from the kernel's."),
        "package": _RELEASE.about('A wheel that holds the library, such as "name==1.2.0".'),
        "git": _CLONE_URL.about("A git repository that holds the library."),
        "commit": _COMMIT.about("The commit of that repository, with all 40 digits."),
        "include": _LIBRARY_FOLDERS.about("Its folders to search; by default, the top one."),
    }
).with_rule(
    _origin_and_name,
    oneOf=_requiring_each("path", "package", "git"),
    dependencies={"git": ["commit"], "commit": ["git"]},
)


def _stable_abi(edition: int) -> Validator:
    version = _VERSION.about("Build on Torch's stable ABI, to run on this release and later ones.")
    by_backend = table(dict.fromkeys(BACKENDS, version))

    def errors(value: Any, key: Key) -> Iterator[Diagnostic]:
        if not isinstance(value, dict):
            yield from version.errors(value, key)
        elif edition < 5:
            yield bad_value(key, "a version for each backend needs `edition = 5` or later")
        else:
            yield from by_backend.errors(value, key)

    either = {**version.schema, **by_backend.schema, "type": ["string", "object"]}
    return Validator(errors, version.schema if edition < 5 else either)


class SectionKinds:
    """The keys of a `[kernel.<name>]` table, which depend on its `language` or `backend`."""

    def __init__(self, edition: int, dependency: Validator) -> None:
        self._edition = edition
        self.selector = "language" if edition >= 6 else "backend"
        depends = array(dependency).about("The libraries it uses: torch, and header libraries.")
        kinds = {}
        for language, keys in _LANGUAGES.items():
            if language.startswith("cpp-"):
                kind = language if edition >= 6 else language.removeprefix("cpp-")
                kinds[kind] = {**keys, "depends": depends}
            elif edition >= 6:
                kinds[language] = keys
        chosen = one_of(*kinds).about("What the section is compiled for.")
        self.all_keys = {self.selector: chosen}
        self.by_kind = {}
        for kind, keys in kinds.items():
            required = [name for name in _REQUIRED_IN_SECTION if name in keys]
            self.by_kind[kind] = table({self.selector: chosen, **keys}, required)
            self.all_keys |= keys

    def errors(self, value: Any, key: Key) -> Iterator[Diagnostic]:
        kind = as_table(value).get(self.selector)
        if isinstance(kind, str) and kind in self.by_kind:
            yield from self.by_kind[kind].errors(value, key)
            return
        if isinstance(value, dict) and kind is None:
            other = "backend" if self.selector == "language" else "language"
            needed = f"{self.selector} in place of {other}" if other in value else self.selector
            message = f"edition {self._edition} needs {needed}, one of: {', '.join(self.by_kind)}"
            yield Diagnostic("missing-key", message, key=key)
            value = {name: entry for name, entry in value.items() if name != other}
        # Whichever kind was meant, a key that no kind has is an error too.
        yield from table(self.all_keys).errors(value, key)
