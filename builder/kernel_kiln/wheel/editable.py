"""`pip install -e`: a module that imports a variant from `build/`, unless that is stale."""

import importlib.util
import sys
from pathlib import Path

from kernel_kiln.project.reader import read_project
from kernel_kiln.util import KilnError, some_of
from kernel_kiln.variant.ownership import own_metadata
from kernel_kiln.variant.sources import changes


def editable_module(variant: Path) -> bytes:
    """Installed copies of this outlive an upgrade of Kiln, so `import_variant` must stay."""
    return (
        '"""Written by Kiln, for `pip install -e`."""\n\n'
        f"from {__name__} import import_variant\n\n"
        f"import_variant(__name__, {str(variant)!a})\n"
    ).encode()


def import_variant(name: str, folder: str) -> None:
    """Replace the module `name`, which is being imported, with the package in `folder`."""
    variant = Path(folder)
    try:
        _require_current(variant)
    except KilnError as error:
        raise ImportError(f"kiln: {error.diagnostic.labelled()}", name=name) from None
    spec = importlib.util.spec_from_file_location(name, variant / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _require_current(variant: Path) -> None:
    root = variant.parents[1]
    metadata = own_metadata(variant)
    if not metadata or not (variant / "__init__.py").is_file():
        fix = f"run `pip install --no-build-isolation -e .` in {root} again"
        raise KilnError(f"{variant} holds no development build; {fix}", "no-variant")
    if stale := list(changes(read_project(root), metadata["kiln"]["sources"])):
        fix = f"run `python setup.py build_kernel` in {root}"
        raise KilnError(f"{variant} is stale: {some_of(stale)}; {fix}", "stale-build")
