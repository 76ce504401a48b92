"""Which of a kernel's variants a wheel holds: the one that `get_kernel` would load here."""

import importlib.util
from pathlib import Path

from kernel_kiln.build import build_kernel
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.torch import version_values
from kernel_kiln.util import KilnError, say
from kernel_kiln.variant.loader import gpu_backend_of
from kernel_kiln.variant.names import noarch_name


def build_variant(project: Project, settings: Settings) -> Path:
    backend = settings.backend or _backend_here(project)
    if depends := project.kernel_depends.get(backend):
        names = ", ".join(str(entry["repo-id"]) for entry in depends)
        problem = f"{project.name} has kernel-depends ({names}), which only get_kernel can supply"
        fix = "run `python setup.py build_kernel`, and load it through LOCAL_KERNELS"
        raise KilnError(f"{problem}; {fix}", "cannot-package")
    variants = build_kernel(project.root, settings)
    # A CUDA Torch without a GPU gets two compiled variants, and the first is the CUDA one.
    chosen = variants[0].with_name(noarch_name(project, backend)) if project.noarch else variants[0]
    if len(variants) > 1:
        say(f"the wheel holds {chosen.name}; KILN_BACKEND chooses another variant")
    return chosen


def _backend_here(project: Project) -> str:
    torch = _torch_backend()
    fitting = [backend for backend in (torch, "cpu") if torch and backend in project.backends]
    if not fitting and project.noarch and len(project.backends) > 1:
        found = f"the installed Torch is for {torch}" if torch else "Torch is not installed"
        fix = f"set KILN_BACKEND to one of {', '.join(project.backends)}"
        raise KilnError(f"a wheel holds one backend's variant, and {found}; {fix}", "usage")
    return (fitting or project.backends)[0]


def _torch_backend() -> str | None:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    values = version_values(Path(spec.origin).with_name("version.py").read_text())
    return gpu_backend_of(values) or "cpu"
