"""Read a library's fatbins, which hold the GPU code of each source for each architecture.

NVIDIA does not document their layout; the tests compare this reading with cuobjdump's.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.binary.elf import ElfSections

_MAGIC = struct.pack("<I", 0xBA55ED50)
# The magic number and version, and the sizes of the header and of the entries after it.
_FATBIN = struct.Struct("<6sHQ")
# The kind, the sizes of header and code, the compute capability, and flags.
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")
_KINDS = {1: "+PTX", 2: ""}
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}


class FatbinEntry(NamedTuple):
    # `9.0a` for a cubin, and `9.0a+PTX` for PTX.
    arch: str
    # As it is stored in the library and in its object file, so perhaps compressed.
    code: bytes
    # A fatbin that holds only this entry.
    as_fatbin: bytes

    @property
    def is_ptx(self) -> bool:
        return self.arch.endswith("+PTX")


def entries_of_library(library: Path) -> list[FatbinEntry]:
    with library.open("rb") as stream:
        return list(fatbin_entries(ElfSections(stream).contents(".nv_fatbin")))


def relocatable_ptx(library: Path) -> set[str]:
    """A device link leaves PTX for the driver to link, that of NVIDIA's device runtime too."""
    with library.open("rb") as stream:
        entries = fatbin_entries(ElfSections(stream).contents("__nv_relfatbin"))
        return {entry.arch for entry in entries if entry.is_ptx}


def fatbin_entries(fatbins: bytes) -> Iterator[FatbinEntry]:
    start = fatbins.find(_MAGIC)
    while 0 <= start <= len(fatbins) - _FATBIN.size:
        tag, header, size = _FATBIN.unpack_from(fatbins, start)
        # Each step is at least one byte, so that damaged sizes cannot make an endless loop.
        offset, end = start + header, min(start + max(header + size, 1), len(fatbins))
        while offset + _ENTRY.size <= end:
            kind, header, size, capability, flags = _ENTRY.unpack_from(fatbins, offset)
            if kind in _KINDS:
                suffix = "".join(letter for flag, letter in _SUFFIXES.items() if flags & flag)
                arch = f"{capability // 10}.{capability % 10}{suffix}{_KINDS[kind]}"
                entry = fatbins[offset : offset + header + size]
                as_fatbin = _FATBIN.pack(tag, _FATBIN.size, len(entry)) + entry
                yield FatbinEntry(arch, entry[header:], as_fatbin)
            offset += max(header + size, _ENTRY.size)
        start = fatbins.find(_MAGIC, end)
