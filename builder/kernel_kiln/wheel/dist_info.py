"""What the wheel that pip builds says about its variant: version, requirements and tag."""

import importlib.metadata
import sys
import sysconfig
from collections.abc import Collection, Iterator

from kernel_kiln.project.model import Project
from kernel_kiln.toolchain.torch import find_torch
from kernel_kiln.util import Version
from kernel_kiln.variant.metadata import Metadata
from kernel_kiln.variant.requirements import distribution_of


def version(metadata: Metadata) -> str:
    return f"{metadata['version']}+{local_label(metadata)}"


def local_label(metadata: Metadata) -> str:
    """It includes the id, since pip skips a wheel whose version is installed already."""
    backend, digest = metadata["id"].split("_")[-2:]
    return f"{backend}.id{digest}"


def core_metadata(project: Project, metadata: Metadata) -> str:
    fields = [
        ("Metadata-Version", "2.1"),
        ("Name", project.name),
        ("Version", version(metadata)),
        ("License", " ".join(project.license.split())),
        *(("Project-URL", f"{key.title()}, {url}") for key, url in project.urls.items()),
        *(("Requires-Dist", each) for each in requirements(project, metadata)),
    ]
    return "".join(f"{name}: {value}\n" for name, value in fields)


def tag(project: Project, metadata: Metadata, files: Collection[str]) -> str:
    if project.noarch:
        return "py3-none-any"
    platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    if project.framework == "tvm-ffi":
        # Its library is not a Python module.
        return f"py3-none-{platform}"
    if f"{metadata['id']}.abi3.so" in files:
        return f"cp39-abi3-{platform}"
    python = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    return f"{python}-{python}{sys.abiflags}-{platform}"


def requirements(project: Project, metadata: Metadata) -> Iterator[str]:
    if project.noarch:
        yield project.framework.removesuffix("-noarch")
    elif project.framework == "tvm-ffi":
        name = distribution_of("tvm-ffi")
        yield f"{name}=={Version.leading(importlib.metadata.version(name))}.*"
    else:
        yield _torch_requirement(project, metadata["backend"]["type"])
    yield from map(distribution_of, metadata["python-depends"])


def _torch_requirement(project: Project, backend: str) -> str:
    """Each form admits a `+cpu` or nightly build, which pip would otherwise replace."""
    stable_abi = project.stable_abi.get(backend)
    if not stable_abi:
        return f"torch=={find_torch().version}.*"
    lowest, highest = project.torch_bounds
    below = f",<{highest.major}.{highest.minor + 1}" if highest else ""
    return f"torch>={max(stable_abi, lowest or stable_abi)}.dev0{below}"
