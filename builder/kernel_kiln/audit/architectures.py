"""Compare the GPU code in a variant's libraries with what its metadata promises.

NVIDIA does not document the layout of a fatbin; the tests compare this reading with cuobjdump's.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from kernel_kiln.audit.findings import Finding
from kernel_kiln.binary.elf import Library

_MAGIC = struct.pack("<I", 0xBA55ED50)
# A tag, and the sizes of the header and of the entries after it.
_FATBIN = struct.Struct("<6sHQ")
# The kind, the sizes of header and code, the capability, and flags.
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")
_KINDS = {1: "+PTX", 2: ""}
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}


class Piece(NamedTuple):
    # `9.0a` for machine code, and `9.0a+PTX` for PTX.
    arch: str
    code: bytes
    # A fatbin that holds only this piece.
    alone: bytes


def architectures(libraries: list[Library], declared: list[str]) -> Iterator[Finding]:
    held = {code for library in libraries for code in gpu_code(library.fatbins)}
    promised = {*declared, *(arch.removesuffix("+PTX") for arch in declared)}
    if held != promised:
        missing, extra = (" ".join(sorted(codes)) for codes in (promised - held, held - promised))
        faults = [f"lists {missing}, for which there is no code"] if missing else []
        faults += [f"does not list {extra}, for which there is code"] if extra else []
        mend = "choose architectures with cuda-capabilities, not with flags, and build again"
        text = f"backend.archs {', and '.join(faults)}; {mend}"
        yield Finding("architectures", "metadata.json", text)


def gpu_code(section: bytes) -> Iterator[str]:
    return (piece.arch for piece in pieces(section))


def pieces(section: bytes) -> Iterator[Piece]:
    start = section.find(_MAGIC)
    while 0 <= start <= len(section) - _FATBIN.size:
        tag, header, size = _FATBIN.unpack_from(section, start)
        place, end = start + header, min(start + max(header + size, 1), len(section))
        while place + _ENTRY.size <= end:
            kind, header, size, number, flags = _ENTRY.unpack_from(section, place)
            if kind in _KINDS:
                suffix = "".join(letter for flag, letter in _SUFFIXES.items() if flags & flag)
                arch = f"{number // 10}.{number % 10}{suffix}{_KINDS[kind]}"
                entry = section[place : place + header + size]
                alone = _FATBIN.pack(tag, _FATBIN.size, len(entry)) + entry
                yield Piece(arch, entry[header:], alone)
            place += max(header + size, _ENTRY.size)
        start = section.find(_MAGIC, end)
