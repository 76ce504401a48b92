"""Read what each kernel uses from the notes that ptxas left in its cubin.

NVIDIA does not document them; the tests compare this reading with `ptxas -v`.
"""

import hashlib
import io
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kernel_kiln.binary.elf import ElfSections
from kernel_kiln.binary.fatbin import FatbinEntry
from kernel_kiln.binary.symbols import SYMBOL, demangled

# The numbers of the attributes that `cuobjdump -elf` calls EIATTR_<name>.
_MIN_STACK_SIZE, _REGCOUNT, _CUDA_API_VERSION, _ANNOTATIONS = 0x12, 0x2F, 0x37, 0x55
_ATTRIBUTE, _HAS_CONTENTS = struct.Struct("<BBH"), 4
_PAIR = struct.Struct("<II")
_IS_ENTRY = 0x10  # The bit of `st_other` that marks a __global__ function.
_UNBOUNDED = 0xFFFFFFFF
# The first ptxas that was seen to annotate spills.
_ANNOTATES_SINCE = 128
# From 9.0 on, a kernel's shared section starts with what the system reserves.
_RESERVED_MARK, _RESERVED_BYTES = ".nv.reservedSmem.offset0", 1024
# nvcc's namespace for a file's static names, and the variant's id: both change between builds.
_BUILD_SPECIFIC = re.compile(r"\b_INTERNAL_\w+::|(?<=_cuda)_[0-9a-f]{16}(?![0-9a-f])")
# A mark that ptxas left on a spill: its kind, and the offset of its instruction.
_MARK, _SPILL_OR_REFILL = struct.Struct("<II"), 1
# From 7.0 on: an instruction's opcode is in its first 12 bits, and its width in bits 73 to 75.
_INSTRUCTION = struct.Struct("<H7xB6x")
_STL, _LDL, _STS, _LDS = 0x387, 0x983, 0x388, 0x984
_WIDTHS = (1, 1, 2, 2, 4, 8, 16)
# The size of the list of marks has 16 bits, and ptxas lets it wrap.
_WRAPS_AT = (1 << 16) // _MARK.size

_Attributes = dict[int, list[bytes]]


class ResourceUsage(NamedTuple):
    """All but the registers are bytes. None is a value that the cubin does not give."""

    registers: int
    spill_stores: int | None
    spill_loads: int | None
    stack: int | None
    shared: int


@dataclass(frozen=True)
class GpuKernel:
    """One __global__ function for one architecture. Equal ones compiled to the same code."""

    name: str
    arch: str
    usage: ResourceUsage
    code_digest: str
    symbol: str = field(compare=False)
    symbol_index: int = field(compare=False)
    entry: FatbinEntry = field(compare=False, repr=False)
    cubin: bytes = field(compare=False, repr=False)


def read_kernels(cubin: bytes, entry: FatbinEntry) -> Iterator[GpuKernel]:
    """`cubin` is the code of `entry`, decompressed."""
    elf = ElfSections(io.BytesIO(cubin))
    # pyelftools does not keep NVIDIA's bits of `st_other` together.
    strings = elf.by_name[".symtab"].stringtable
    table = SYMBOL.iter_unpack(elf.contents(".symtab"))
    symbols = [(strings.get_string(name), other) for name, _, other, _ in table]
    reserved = _RESERVED_BYTES if any(name == _RESERVED_MARK for name, _ in symbols) else 0
    common = _attributes(elf.contents(".nv.info"))
    registers = dict(map(_PAIR.unpack, common[_REGCOUNT]))
    stacks = dict(map(_PAIR.unpack, common[_MIN_STACK_SIZE]))
    for index, (symbol, other) in enumerate(symbols):
        if not other & _IS_ENTRY or f".text.{symbol}" not in elf.by_name:
            continue
        code = elf.contents(f".text.{symbol}")
        stack = None if stacks.get(index, _UNBOUNDED) == _UNBOUNDED else stacks[index]
        own = _attributes(elf.contents(f".nv.info.{symbol}"))
        stores, loads = _spills(own, code, stack, entry.arch) or (None, None)
        section = elf.by_name.get(f".nv.shared.{symbol}")
        shared = max(0, section["sh_size"] - reserved) if section else 0
        yield GpuKernel(
            name=_BUILD_SPECIFIC.sub("", demangled([symbol])[0]),
            arch=entry.arch,
            usage=ResourceUsage(registers[index], stores, loads, stack, shared),
            code_digest=hashlib.sha256(code).hexdigest(),
            symbol=symbol,
            symbol_index=index,
            entry=entry,
            cubin=cubin,
        )


def _attributes(section: bytes) -> _Attributes:
    found: _Attributes = defaultdict(list)
    offset = 0
    while offset < len(section):
        form, number, size = _ATTRIBUTE.unpack_from(section, offset)
        offset += _ATTRIBUTE.size
        if form == _HAS_CONTENTS:
            found[number].append(section[offset : offset + size])
            offset += size
    return found


def _spills(own: _Attributes, code: bytes, stack: int | None, arch: str) -> tuple[int, int] | None:
    marks = b"".join(own[_ANNOTATIONS])
    if stack == 0 and not marks:
        return 0, 0
    version = int.from_bytes(b"".join(own[_CUDA_API_VERSION][:1]), "little")
    is_readable = int(arch.partition(".")[0]) >= 7 and (marks or version >= _ANNOTATES_SINCE)
    return spilled_bytes(marks, code) if is_readable else None


def spilled_bytes(marks: bytes, code: bytes) -> tuple[int, int] | None:
    """The bytes stored and loaded, as `ptxas -v` gives them. None if the marks are unreliable."""
    if len(marks) % _MARK.size:
        return None
    totals = dict.fromkeys((_STL, _LDL, _STS, _LDS), 0)
    accesses = sum(low & 0xFFF in totals for low, _ in _INSTRUCTION.iter_unpack(code))
    if accesses - len(marks) // _MARK.size >= _WRAPS_AT:
        return None
    for kind, offset in _MARK.iter_unpack(marks):
        if kind != _SPILL_OR_REFILL:
            return None
        low, high = _INSTRUCTION.unpack_from(code, offset)
        opcode, width = low & 0xFFF, high >> 1 & 7
        if opcode not in totals or width >= len(_WIDTHS):
            return None
        totals[opcode] += _WIDTHS[width]
    # What `enable_smem_spilling` moves is counted as shared memory, as ptxas does.
    return totals[_STL], totals[_LDL]
