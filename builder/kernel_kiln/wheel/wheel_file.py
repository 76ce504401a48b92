"""The wheel that pip builds: the one variant for this machine."""

import importlib.util
from dataclasses import replace
from pathlib import Path

from kernel_kiln.build import build_kernel
from kernel_kiln.project.build_lock import locked
from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.torch import version_values
from kernel_kiln.util import KilnError, say
from kernel_kiln.variant.loader import gpu_backend_of
from kernel_kiln.variant.names import noarch_name
from kernel_kiln.wheel import dist_info
from kernel_kiln.wheel.archive import Wheel
from kernel_kiln.wheel.editable import editable_module
from kernel_kiln.wheel.payload import read_payload, require_packageable
from kernel_kiln.wheel.project_table import (
    ProjectTable,
    license_files,
    op_namespace,
    read_pyproject,
)


def build_wheel(root: Path, settings: Settings, *, editable: bool = False) -> Wheel:
    if editable and settings.release:
        raise KilnError("an editable install cannot be a release; unset KILN_RELEASE", "usage")
    project = read_project(root)
    has_table = "project" in read_pyproject(project.root)
    table = ProjectTable(project, default_version=str(project.version)) if has_table else None
    namespace = op_namespace(project.root)
    variant = _build_variant(project, settings)
    with locked(project.root):
        metadata, files = read_payload(variant, None if editable else namespace)
    package, tag = project.python_name, dist_info.tag(project, metadata, files)
    contents = {f"{package}/{name}": content for name, content in files.items()}
    if editable:
        contents = {f"{package}.py": editable_module(variant)}
    if table is None:
        description = {"METADATA": dist_info.core_metadata(project, metadata).encode()}
        description |= license_files(project.root)
        return Wheel(f"{package}-{dist_info.version(metadata)}", tag, contents, description)
    if not table.is_from_sdist:
        table.add_local_version(dist_info.local_label(metadata))
    description = table.dist_info(dist_info.requirements(project, metadata))
    return Wheel(table.stem, tag, contents, description)


def _build_variant(project: Project, settings: Settings) -> Path:
    """A wheel holds one variant: the one that `get_kernel` would load here."""
    backend = settings.backend or _backend_here(project)
    require_packageable(project, [backend])
    # pip removes its folders as soon as the wheel is made.
    variants = build_kernel(project.root, replace(settings, background=False))
    # A CUDA Torch without a GPU gets two compiled variants, and the first is the CUDA one.
    chosen = variants[0].with_name(noarch_name(project, backend)) if project.noarch else variants[0]
    if len(variants) > 1:
        say(f"the wheel holds {chosen.name}; KILN_BACKEND chooses another variant")
    return chosen


def _backend_here(project: Project) -> str:
    torch = None
    if (spec := importlib.util.find_spec("torch")) and spec.origin:
        values = version_values(Path(spec.origin).with_name("version.py").read_text())
        torch = gpu_backend_of(values) or "cpu"
    fitting = [backend for backend in (torch, "cpu") if torch and backend in project.backends]
    if not fitting and project.noarch and len(project.backends) > 1:
        found = f"the installed Torch is for {torch}" if torch else "Torch is not installed"
        fix = f"set KILN_BACKEND to one of {', '.join(project.backends)}"
        raise KilnError(f"a wheel holds one backend's variant, and {found}; {fix}", "usage")
    return (fitting or project.backends)[0]
