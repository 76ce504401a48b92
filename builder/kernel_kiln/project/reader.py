"""Read `build.toml` into a `Project`."""

import os
import tomllib
from pathlib import Path
from typing import Any

from kernel_kiln.errors import KilnError
from kernel_kiln.project.model import HeaderLibrary, Project, Section
from kernel_kiln.project.schema import FRAMEWORKS, find_faults
from kernel_kiln.versions import Bounds, Version


def read_project(root: Path) -> Project:
    root = root.resolve()
    path = root / "build.toml"
    document = _parse(path)
    if faults := find_faults(document):
        raise report(path, faults)
    general = document["general"]
    backends = tuple(dict.fromkeys(general["backends"]))
    framework = next(name for name in FRAMEWORKS if name in document)
    binding = document[framework]
    stable_abi = binding.get("stable-abi", {})
    if isinstance(stable_abi, str):
        stable_abi = dict.fromkeys(backends, stable_abi)

    def for_each_backend(key: str) -> dict[str, tuple[Any, ...]]:
        return {
            backend: (*general.get(key, ()), *general.get(backend, {}).get(key, ()))
            for backend in backends
        }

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
        stable_abi={backend: Version.leading(text) for backend, text in stable_abi.items()},
        noarch_archs={
            "cuda": tuple(binding.get("cuda_capabilities", ())),
            "rocm": tuple(binding.get("rocm_archs", ())),
        },
        binding=_section(framework, {**binding, "backend": "binding"}),
        sections=tuple(
            _section(f"kernel.{name}", entry) for name, entry in document.get("kernel", {}).items()
        ),
        header_libraries=header_libraries(document),
    )


def header_libraries(document: dict[str, Any]) -> dict[str, HeaderLibrary]:
    return {
        name: HeaderLibrary(
            **{**table, "include": tuple(map(os.path.normpath, table.get("include", ["."])))}
        )
        for name, table in document.get("header-library", {}).items()
    }


def report(path: Path, faults: list[str]) -> KilnError:
    if len(faults) == 1:
        return KilnError(f"{path}: {faults[0]}")
    return KilnError("\n  ".join([f"{path} has {len(faults)} faults:", *faults]))


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        raise KilnError(
            f"there is no build.toml in {path.parent}; name a kernel's folder, "
            "or start one with `kiln init`"
        ) from None
    except UnicodeDecodeError:
        raise KilnError(f"{path} is not UTF-8; save it with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise KilnError(f"{path} is not valid TOML: {error}") from None


def _bounds(table: dict[str, Any]) -> Bounds:
    return Bounds(_version(table, "minver"), _version(table, "maxver"))


def _version(table: dict[str, Any], key: str) -> Version | None:
    return Version.leading(table[key]) if key in table else None


def _section(title: str, table: dict[str, Any]) -> Section:
    return Section(
        title=title,
        language=table.get("language") or f"cpp-{table['backend']}",
        src=tuple(map(os.path.normpath, table.get("src", ()))),
        include=tuple(map(os.path.normpath, table.get("include", ()))),
        depends=tuple(table.get("depends", ())),
        cxx_flags=tuple(table.get("cxx-flags", ())),
        cuda_flags=tuple(table.get("cuda-flags", ())),
        cuda_capabilities=tuple(table.get("cuda-capabilities", ())),
        cuda_minver=_version(table, "cuda-minver"),
    )
