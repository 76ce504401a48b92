"""Check that a variant was built from a project's current sources, and is unaltered."""

import base64
import importlib.util
import marshal
import struct
from collections.abc import Iterator
from pathlib import Path

from kernel_kiln.project.files import METADATA_FILES
from kernel_kiln.project.model import Project
from kernel_kiln.util import Digests, KilnError, some_of
from kernel_kiln.variant.metadata import Metadata, read_metadata
from kernel_kiln.variant.ownership import files_in
from kernel_kiln.variant.sources import changes, differences


def require_fresh(project: Project, variant: Path) -> Metadata:
    metadata = read_metadata(variant) or {}
    rebuild = f"run `python setup.py build_kernel` in {project.root}"
    try:
        title = f"the tests would load {variant} ({metadata['id']})"
        stale = list(changes(project, metadata["kiln"]["sources"]))
        damage = list(_damage(variant, metadata["digest"]["files"]))
        is_release = metadata["kiln"]["release"]
    except (KeyError, TypeError):
        problem = f"the tests would load {variant}, which has no record of its sources"
        raise KilnError(f"{problem}; remove it, and {rebuild}", "bad-metadata") from None
    if not variant.is_relative_to((project.root / "build").resolve()):
        again = "build that again" if is_release else "build that from these sources"
        rebuild = f"{again}, or unset LOCAL_KERNELS and {rebuild}"
    if is_release:
        rebuild += " (Nix sees only files that git tracks, as they were on entering its shell)"
    if stale:
        raise KilnError(f"{title}, which is stale: {some_of(stale, 3)}; {rebuild}", "stale-build")
    if damage:
        problem = f"{title}, which was altered after its build: {some_of(damage, 3)}"
        raise KilnError(f"{problem}; remove it, and {rebuild}", "altered-variant")
    return metadata


def _damage(variant: Path, expected: dict[str, str]) -> Iterator[str]:
    """Older loaders check no digest, and no loader checks bytecode or linked folders."""
    found, digests = {}, Digests(None)
    for name in files_in(variant):
        path = variant / name
        if "__pycache__" in Path(name).parts:
            continue
        if path.is_dir():
            yield f"{name} is a link to a folder"
        elif name not in METADATA_FILES and path.suffix != ".pyc":
            found[name] = base64.b64encode(bytes.fromhex(digests.of(path) or "")).decode()
            is_intact = found[name] == expected.get(name)
            if is_intact and path.suffix == ".py" and _has_stale_bytecode(path):
                yield f"Python would run other bytecode for {name}"
    yield from differences(expected, found)


def _has_stale_bytecode(source: Path) -> bool:
    try:
        cached = Path(importlib.util.cache_from_source(str(source))).read_bytes()
        magic, is_hashed, *stamp = struct.unpack("<4sIII", cached[:16])
        status = source.stat()
        is_current = stamp == [int(status.st_mtime) & 0xFFFFFFFF, status.st_size]
        if magic != importlib.util.MAGIC_NUMBER or not (is_hashed or is_current):
            return False
        code = compile(source.read_bytes(), source, "exec", dont_inherit=True)
        return bool(marshal.loads(cached[16:]) != code)
    except (OSError, EOFError, ValueError, SyntaxError, struct.error):
        # Python would not use such a file either.
        return False
