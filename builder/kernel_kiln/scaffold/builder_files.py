"""The files that kernel-builder generates in a kernel's folder, and Kiln does not."""

from pathlib import Path

from kernel_kiln.project.model import BACKENDS, Project


def kernel_builder_files(project: Project, folder: Path) -> list[Path]:
    """They are recognised by name alone. A file that build.toml lists is the author's."""
    names = ["torch-ext/registration.h", *(f"metadata-{backend}.json" for backend in BACKENDS)]
    # Kiln puts an `_ops.py` of its own in every other kind of variant.
    if project.framework != "mlx-noarch":
        names.append(f"{project.package.relative_to(project.root)}/_ops.py")
    listed = {path for section in (project.binding, *project.sections) for path in section.src}
    paths = [folder / name for name in names if name not in listed and (folder / name).is_file()]
    # A link may lead out of the folder.
    return [path for path in paths if path.parent.resolve().is_relative_to(folder.resolve())]
