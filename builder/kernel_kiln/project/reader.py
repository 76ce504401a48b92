"""Read `build.toml` into a `Project`."""

import os
from itertools import chain
from pathlib import Path
from typing import Any

from kernel_kiln.project.config_file import ConfigError, first_errors, parse, read_text
from kernel_kiln.project.generators import Generator
from kernel_kiln.project.model import CMakeLibrary, HeaderLibrary, Project, Section
from kernel_kiln.project.patterns import expand
from kernel_kiln.project.schema import FRAMEWORKS, find_errors
from kernel_kiln.project.source_checks import document_source_errors
from kernel_kiln.util import Version, storage
from kernel_kiln.util.versions import Bounds


def read_project(root: Path, *, has_sources: bool = True) -> Project:
    """If the file is invalid, the report lists missing sources too, if `has_sources`."""
    root = root.resolve()
    path = root / "build.toml"
    text = read_text(path)
    document = parse(path, text)
    if errors := first_errors(find_errors(document)):
        missing = document_source_errors(root, document) if has_sources else ()
        raise ConfigError(path, text, first_errors(chain(errors, missing)))
    general = document["general"]
    backends = tuple(dict.fromkeys(general["backends"]))
    framework = next(name for name in FRAMEWORKS if name in document)
    binding = document[framework]
    stable_abi = binding.get("stable-abi", {})
    if isinstance(stable_abi, str):
        stable_abi = dict.fromkeys(backends, stable_abi)

    def for_each_backend(key: str) -> dict[str, tuple[Any, ...]]:
        common = general.get(key, ())
        return {name: (*common, *general.get(name, {}).get(key, ())) for name in backends}

    tables = {framework: {**binding, "backend": "binding"}}
    tables |= {f"kernel.{name}": table for name, table in document.get("kernel", {}).items()}
    sections = [_section(root, title, table) for title, table in tables.items()]
    generators = tuple(_generator(*entry) for entry in document.get("generate", {}).items())
    # A checkout that has not been built lacks the generated ones.
    sources = [
        (each.title, [p for p in each.src if not any(g.may_write(p) for g in generators)])
        for each in sections
    ]
    return Project(
        root=root,
        name=general["name"],
        version=general["version"],
        license=general["license"],
        backends=backends,
        repo_id=general.get("hub", {}).get("repo-id"),
        hub_branch=general.get("hub", {}).get("branch"),
        urls={key: general[key] for key in ("upstream", "source") if key in general},
        python_depends=for_each_backend("python-depends"),
        kernel_depends=for_each_backend("kernel-depends"),
        build_layout=general.get("build-layout", "files"),
        framework=framework,
        pyext=tuple(binding.get("pyext", ("py", "pyi"))),
        torch_bounds=_bounds(binding),
        cuda_bounds=_bounds(general.get("cuda", {})),
        stable_abi={backend: Version.declared(text) for backend, text in stable_abi.items()},
        noarch_archs={
            "cuda": tuple(binding.get("cuda_capabilities", ())),
            "rocm": tuple(binding.get("rocm_archs", ())),
        },
        binding=sections[0],
        sections=tuple(sections[1:]),
        header_libraries=header_libraries(document),
        cmake_libraries={
            name: _cmake_library(name, table)
            for name, table in document.get("cmake-library", {}).items()
        },
        generators=generators,
        fingerprint=storage.fingerprint([document, sources]),
    )


def header_libraries(document: dict[str, Any]) -> dict[str, HeaderLibrary]:
    libraries = {}
    for name, table in document.get("header-library", {}).items():
        include = tuple(map(os.path.normpath, table.get("include", ["."])))
        libraries[name] = HeaderLibrary(**{**table, "include": include})
    return libraries


def _generator(name: str, table: dict[str, Any]) -> Generator:
    inputs, outputs = (map(os.path.normpath, table.get(key, ())) for key in ("inputs", "outputs"))
    return Generator(name, tuple(table["command"]), tuple(inputs), tuple(outputs))


def _cmake_library(name: str, table: dict[str, Any]) -> CMakeLibrary:
    path, options = os.path.normpath(table["path"]), tuple(table.get("options", ()))
    return CMakeLibrary(path, table.get("target", name), options)


def _bounds(table: dict[str, Any]) -> Bounds:
    return Bounds(_version(table, "minver"), _version(table, "maxver"))


def _version(table: dict[str, Any], key: str) -> Version | None:
    return Version.declared(table[key]) if key in table else None


def _section(root: Path, title: str, table: dict[str, Any]) -> Section:
    return Section(
        title=title,
        language=table.get("language") or f"cpp-{table['backend']}",
        src=expand(root, table.get("src", ())),
        include=tuple(map(os.path.normpath, table.get("include", ()))),
        depends=tuple(table.get("depends", ())),
        cxx_flags=tuple(table.get("cxx-flags", ())),
        cuda_flags=tuple(table.get("cuda-flags", ())),
        cuda_capabilities=tuple(table.get("cuda-capabilities", ())),
        cuda_minver=_version(table, "cuda-minver"),
        c_flags=tuple(table.get("c-flags", ())),
        libraries=tuple(table.get("libraries", ())),
        library_dirs=tuple(table.get("library-dirs", ())),
        link_flags=tuple(table.get("link-flags", ())),
        machines=tuple(table.get("machines", ())),
    )
