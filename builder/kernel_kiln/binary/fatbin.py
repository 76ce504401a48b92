"""Take the cubins out of a library. Each is the machine code of one source and architecture."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile

from kernel_kiln.audit.architectures import pieces
from kernel_kiln.inspection.cuda_tools import Tools
from kernel_kiln.util.diagnostics import KilnError


class Image(NamedTuple):
    arch: str
    cubin: bytes
    # As it lies in the library, and in the object that it came from.
    stored: bytes


def fatbins_of(library: Path) -> bytes:
    with library.open("rb") as stream:
        elf: Any = ELFFile(stream)
        section = elf.get_section_by_name(".nv_fatbin")
        return bytes(section.data()) if section else b""


def images(fatbins: bytes, tools: Tools) -> Iterator[Image]:
    for arch, stored, alone in pieces(fatbins):
        if not arch.endswith("+PTX"):
            is_plain = stored.startswith(b"\x7fELF")
            yield Image(arch, stored if is_plain else _unpacked(alone, tools), stored)


def _unpacked(fatbin: bytes, tools: Tools) -> bytes:
    cuobjdump = tools.find("cuobjdump", "reading compressed GPU code")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code.fatbin").write_bytes(fatbin)
        command = [str(cuobjdump), "--extract-elf", "all", "code.fatbin"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        cubins = list(Path(folder).glob("*.cubin"))
        if result.returncode != 0 or len(cubins) != 1:
            raise KilnError(
                f"{cuobjdump} cannot unpack the GPU code ({result.stderr.strip()}); "
                "install one that is at least as new as nvcc"
            )
        return cubins[0].read_bytes()
