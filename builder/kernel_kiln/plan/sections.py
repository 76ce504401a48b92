"""Which sections of build.toml a toolchain builds, and whether build.toml allows it at all."""

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.project.model import NOT_HEADERS, Project, Section
from kernel_kiln.util import KilnError


def check_versions(project: Project, toolchain: Toolchain) -> None:
    torch = toolchain.torch
    if torch and not project.torch_bounds.admits(torch.version):
        raise KilnError(
            f"build.toml asks for Torch {project.torch_bounds}, but {torch.full_version} is "
            "installed; install one of those, or change minver and maxver in [torch]",
            "version-bounds",
        )
    stable_abi = project.stable_abi.get(toolchain.backend.name)
    if torch and stable_abi and stable_abi > torch.version:
        raise KilnError(
            f"build.toml targets the stable ABI of Torch {stable_abi}, but {torch.full_version} "
            "is installed; upgrade Torch, or lower stable-abi",
            "version-bounds",
        )
    if toolchain.device:
        toolchain.device.check_project(project)


def select_sections(project: Project, toolchain: Toolchain) -> tuple[list[Section], list[str]]:
    """Return the binding and the backend's sections, and notes for the user."""
    backend, device = toolchain.backend.name, toolchain.device
    selected, left_out = [], []
    for section in (section for section in project.sections if section.backend == backend):
        if device and (reason := device.why_left_out(section)):
            left_out.append(reason)
        else:
            selected.append(section)
    if left_out and not selected:
        raise KilnError(left_out[0])
    notes = [reason.message for reason in left_out]
    if project.sections and not selected:
        notes.append(f"build.toml has no section for {backend}; building the binding alone")
    for section in selected:
        for path in (path for path in section.src if path.endswith(".c")):
            notes.append(f"{section.title}: {path} is not compiled; rename it to .cpp")
    return [project.binding, *selected], notes


def wanted_libraries(project: Project, toolchain: Toolchain) -> list[str]:
    """The header libraries that this build's sections depend on."""
    sections, _ = select_sections(project, toolchain)
    names = dict.fromkeys(name for section in sections for name in section.depends)
    return [name for name in names if name not in NOT_HEADERS]
