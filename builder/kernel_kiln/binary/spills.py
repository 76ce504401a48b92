"""Add up the stores and loads that ptxas marked as spills. That gives the figures of `ptxas -v`."""

import struct

# A mark's kind, and the offset of its instruction.
_MARK, _SPILL_OR_REFILL = struct.Struct("<II"), 1
# From 7.0 on: an instruction's opcode is in its first 12 bits, and its width in bits 73 to 75.
_INSTRUCTION = struct.Struct("<H7xB6x")
_STL, _LDL, _STS, _LDS = 0x387, 0x983, 0x388, 0x984
_WIDTHS = (1, 1, 2, 2, 4, 8, 16)
# The size of the list of marks has 16 bits, and ptxas lets it wrap.
_WRAPS_AT = (1 << 16) // _MARK.size


def spilled_bytes(marks: bytes, code: bytes) -> tuple[int, int] | None:
    """Return the bytes stored and loaded, or None if the marks cannot be trusted to give them."""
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
