"""Read what each kernel uses from the notes that ptxas left in its cubin.

NVIDIA does not document them; the tests compare this reading with `ptxas -v`.
"""

import hashlib
import io
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile

from kernel_kiln.binary.fatbin import Image
from kernel_kiln.binary.spills import spilled_bytes
from kernel_kiln.binary.symbols import demangled

# The numbers of the attributes that `cuobjdump -elf` calls EIATTR_<name>.
_MIN_STACK_SIZE, _REGCOUNT, _CUDA_API_VERSION, _ANNOTATIONS = 0x12, 0x2F, 0x37, 0x55
_ATTRIBUTE, _HAS_CONTENTS = struct.Struct("<BBH"), 4
_PAIR = struct.Struct("<II")
_IS_ENTRY = 0x10
_SYMBOL = struct.Struct("<IxB18x")
_UNBOUNDED = 0xFFFFFFFF
# The first ptxas that was seen to annotate spills.
_ANNOTATES_SINCE = 128
# From 9.0 on, a kernel's shared section starts with what the system reserves.
_RESERVED_MARK, _RESERVED_BYTES = ".nv.reservedSmem.offset0", 1024
# nvcc's namespace for a file's static names, and the variant's id: both change between builds.
_CHANGING = re.compile(r"\b_INTERNAL_\w+::|(?<=_cuda)_[0-9a-f]{16}(?![0-9a-f])")

_Attributes = dict[int, list[bytes]]


class Figures(NamedTuple):
    """All but the registers are bytes. None is a figure that the cubin does not give."""

    registers: int
    spill_stores: int | None
    spill_loads: int | None
    stack: int | None
    shared: int


@dataclass(frozen=True)
class GpuKernel:
    name: str
    arch: str
    figures: Figures
    code_digest: str
    symbol: str = field(compare=False)
    symbol_index: int = field(compare=False)
    image: Image = field(compare=False, repr=False)


def read_kernels(images: Iterable[Image]) -> list[GpuKernel]:
    """A template that several sources instantiate alike is one kernel."""
    return list(dict.fromkeys(kernel for image in images for kernel in _kernels(image)))


def _kernels(image: Image) -> Iterator[GpuKernel]:
    elf: Any = ELFFile(io.BytesIO(image.cubin))
    sections = {section.name: section for section in elf.iter_sections()}

    def contents(name: str) -> bytes:
        return bytes(sections[name].data()) if name in sections else b""

    # pyelftools does not keep NVIDIA's bits of `st_other` together.
    strings = sections[".symtab"].stringtable
    symbols = [(strings.get_string(at), o) for at, o in _SYMBOL.iter_unpack(contents(".symtab"))]
    reserved = _RESERVED_BYTES if any(name == _RESERVED_MARK for name, _ in symbols) else 0
    common = _attributes(contents(".nv.info"))
    registers = dict(map(_PAIR.unpack, common[_REGCOUNT]))
    stacks = dict(map(_PAIR.unpack, common[_MIN_STACK_SIZE]))
    for index, (symbol, other) in enumerate(symbols):
        if not other & _IS_ENTRY or f".text.{symbol}" not in sections:
            continue
        code = contents(f".text.{symbol}")
        stack = None if stacks.get(index, _UNBOUNDED) == _UNBOUNDED else stacks[index]
        own = _attributes(contents(f".nv.info.{symbol}"))
        stores, loads = _spills(own, code, stack, image.arch) or (None, None)
        section = sections.get(f".nv.shared.{symbol}")
        shared = max(0, section["sh_size"] - reserved) if section else 0
        yield GpuKernel(
            name=_CHANGING.sub("", demangled([symbol])[0]),
            arch=image.arch,
            figures=Figures(registers[index], stores, loads, stack, shared),
            code_digest=hashlib.sha256(code).hexdigest(),
            symbol=symbol,
            symbol_index=index,
            image=image,
        )


def _attributes(section: bytes) -> _Attributes:
    found: _Attributes = defaultdict(list)
    place = 0
    while place < len(section):
        form, number, size = _ATTRIBUTE.unpack_from(section, place)
        place += _ATTRIBUTE.size
        if form == _HAS_CONTENTS:
            found[number].append(section[place : place + size])
            place += size
    return found


def _spills(own: _Attributes, code: bytes, stack: int | None, arch: str) -> tuple[int, int] | None:
    marks = b"".join(own[_ANNOTATIONS])
    if stack == 0 and not marks:
        return 0, 0
    version = int.from_bytes(b"".join(own[_CUDA_API_VERSION][:1]), "little")
    is_readable = int(arch.partition(".")[0]) >= 7 and (marks or version >= _ANNOTATES_SINCE)
    return spilled_bytes(marks, code) if is_readable else None
