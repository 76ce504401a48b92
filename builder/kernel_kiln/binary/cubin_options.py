"""Take options out of the command line that ptxas notes in a cubin, from CUDA 13 on.

Its number of threads changes nothing else, and must not change the bytes of a library. The note
gets shorter, so what follows it is placed again as ptxas would have placed it.
"""

import struct
from typing import NamedTuple

# In the ELF header: where the two tables start, and how many entries they have.
_TABLE_OFFSETS, _TABLE_OFFSETS_AT = struct.Struct("<QQ"), 32
_TABLE_COUNTS = struct.Struct("<56xH2xH")
_SECTION, _SEGMENT = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IIQQQQQQ")
_NOTE = struct.Struct("<III")
_SHT_NOTE, _SHT_NOBITS, _TOOLKIT_NOTE = 7, 8, 2000
_SHF_WRITE, _SHF_ALLOC, _PF_WRITE = 1, 2, 2


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def end(self) -> int:
        return self.offset + (0 if self.type == _SHT_NOBITS else self.size)


def without_options(cubin: bytes, options: list[bytes]) -> bytes:
    """Raise ValueError if the file is not laid out as ptxas is known to do it."""
    _, table = _TABLE_OFFSETS.unpack_from(cubin, _TABLE_OFFSETS_AT)
    _, count = _TABLE_COUNTS.unpack_from(cubin)
    entries = cubin[table : table + count * _SECTION.size]
    sections = list(map(_Section._make, _SECTION.iter_unpack(entries)))
    for index, section in enumerate(sections):
        note = cubin[section.offset : section.end] if section.type == _SHT_NOTE else b""
        if note and _NOTE.unpack_from(note)[2] == _TOOLKIT_NOTE:
            if _with_note(cubin, sections, index, note) != cubin:
                break
            return _with_note(cubin, sections, index, _shortened(note, options))
    if any(option in cubin for option in options):
        raise ValueError("the cubin is laid out in an unknown way")
    return cubin


def _shortened(note: bytes, options: list[bytes]) -> bytes:
    """The command line is the note's last string."""
    name_size, _, kind = _NOTE.unpack_from(note)
    start, _, command = note[_NOTE.size :].rstrip(b"\0").rpartition(b"\0")
    for option in options:
        command = command.replace(option + b" ", b"", 1)
    body = start + b"\0" + command + b"\0"
    body += bytes(-len(body) % 4)
    return _NOTE.pack(name_size, len(body) - name_size, kind) + body


def _with_note(cubin: bytes, old: list[_Section], note_index: int, note: bytes) -> bytes:
    out = bytearray(cubin[: old[note_index].offset]) + note
    new = [*old[:note_index], old[note_index]._replace(size=len(note))]
    # From Blackwell on, two sections may share their bytes.
    placed: dict[int, int] = {}
    reached = old[note_index].end
    for section in old[note_index + 1 :]:
        if section.offset < reached:
            new.append(section._replace(offset=placed.get(section.offset, section.offset)))
            continue
        out += bytes(-len(out) % max(section.alignment, 1))
        new.append(section._replace(offset=len(out)))
        placed[section.offset], reached = len(out), section.end
        out += cubin[section.offset : section.end]

    out += bytes(-len(out) % 8)
    sections_at = len(out)
    out += b"".join(_SECTION.pack(*section) for section in new)
    _TABLE_OFFSETS.pack_into(out, _TABLE_OFFSETS_AT, len(out), sections_at)
    return bytes(out + _segments(cubin, list(zip(old, new, strict=True)), len(out)))


def _segments(cubin: bytes, moves: list[tuple[_Section, _Section]], new_table: int) -> bytes:
    table, _ = _TABLE_OFFSETS.unpack_from(cubin, _TABLE_OFFSETS_AT)
    count, _ = _TABLE_COUNTS.unpack_from(cubin)
    entries = b""
    for entry in _SEGMENT.iter_unpack(cubin[table : table + count * _SEGMENT.size]):
        kind, flags, offset, address, physical, size, memory, alignment = entry
        members = [
            new
            for old, new in moves
            if old.flags & _SHF_ALLOC
            and bool(old.flags & _SHF_WRITE) == bool(flags & _PF_WRITE)
            and offset <= old.offset <= old.end <= offset + size
        ]
        # A segment with no sections is the table itself.
        start = min((section.offset for section in members), default=new_table)
        end = max((section.end for section in members), default=start + size)
        sizes = end - start, memory - size + end - start
        entries += _SEGMENT.pack(kind, flags, start, address, physical, *sizes, alignment)
    return entries
