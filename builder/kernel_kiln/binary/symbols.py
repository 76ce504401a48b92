"""Ask shared libraries about symbols, at a cost that does not grow with their size.

This runs after every link. pyelftools would take longer to import than all of it takes.
"""

import mmap
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.util import some_of

# Numbers of the ELF format: SHT_<name>, PT_GNU_STACK, DT_<name>, STB_WEAK and STT_FUNC.
_SYMTAB, _DYNAMIC, _DYNSYM, _GNU_HASH = 2, 6, 11, 0x6FFFFFF6
_VERDEF, _VERNEED, _VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
_GNU_STACK = 0x6474E551
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_WEAK, _FUNCTION = 2, 2
# An Elf64_Sym: the name, the binding and type, `st_other`, and the section (0 if undefined).
SYMBOL = struct.Struct("<IBBH16x")


class _SectionHeader(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int


class SharedLibrary:
    """A library, mapped into memory. Raises ValueError unless it is 64-bit little-endian ELF."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as stream:
            self._data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        if self._data[:6] != b"\x7fELF\x02\x01":
            raise ValueError(f"{path} is not a 64-bit little-endian ELF file")
        start, size, count = struct.unpack_from("<Q10xHH", self._data, 0x28)
        self._sections = [
            _SectionHeader(*struct.unpack_from("<4xI16xQQI", self._data, start + index * size))
            for index in range(count)
        ]
        self._by_kind = {section.kind: section for section in self._sections}

    def unversioned_imports(self) -> list[str]:
        """A symbol with a version was found by the linker, and a weak one may stay undefined."""
        versions = [number for (number,) in self._entries(_VERSYM, "<H")]
        names = []
        for index, (name, info, _, section) in enumerate(self._entries(_DYNSYM, SYMBOL.format)):
            has_version = versions and versions[index] & 0x7FFF > 1
            if name and not section and info >> 4 != _WEAK and not has_version:
                names.append(self._string(_DYNSYM, name))
        return names

    def functions(self) -> set[str]:
        """All that it defines, hidden ones too, unless it is stripped."""
        symbols = self._entries(_SYMTAB, SYMBOL.format)
        names = [name for name, info, _, section in symbols if section and info & 15 == _FUNCTION]
        return {self._string(_SYMTAB, name) for name in names}

    def addresses(self, part: str) -> list[tuple[str, int]]:
        """The symbols that it defines with `part` in their names, and their offsets when loaded."""
        if self._data.find(os.fsencode(part)) < 0:
            return []
        symbols = self._entries(_SYMTAB, "<I2xHQ8x")
        named = ((self._string(_SYMTAB, name), at) for name, section, at in symbols if section)
        return [(name, at) for name, at in named if part in name]

    def needed(self) -> list[str]:
        return self._tags(_NEEDED)

    def soname(self) -> str | None:
        return next(iter(self._tags(_SONAME)), None)

    def has_executable_stack(self) -> bool:
        start, size, count = struct.unpack_from("<Q14xHH", self._data, 0x20)
        segments = (struct.unpack_from("<II", self._data, start + n * size) for n in range(count))
        return any(kind == _GNU_STACK and flags & 1 for kind, flags in segments)

    def needed_versions(self) -> dict[str, list[str]]:
        """For each library that it needs, the symbol versions, such as GLIBCXX_3.4.30."""
        needed = {}
        for at, (file, first) in self._chain(_VERNEED, 0, "<4xIII"):
            names = [name for _, (name,) in self._chain(_VERNEED, at + first, "<8xII")]
            needed[self._string(_VERNEED, file)] = [self._string(_VERNEED, name) for name in names]
        return needed

    def defined_versions(self) -> set[str]:
        names = set()
        for at, (first,) in self._chain(_VERDEF, 0, "<12xII"):
            _, (name,) = next(self._chain(_VERDEF, at + first, "<II"))
            names.add(self._string(_VERDEF, name))
        return names

    def _chain(self, kind: int, at: int, layout: str) -> Iterator[tuple[int, list[int]]]:
        """Yield the offset and fields of linked entries. The last field leads to the next one."""
        while kind in self._by_kind:
            *fields, step = struct.unpack_from(layout, self._data, self._by_kind[kind].offset + at)
            yield at, fields
            if not step:
                return
            at += step

    def search_folders(self) -> list[Path]:
        listed = ":".join(self._tags(_RPATH) + self._tags(_RUNPATH))
        origin = str(self.path.parent)
        folders = [f.replace("$ORIGIN", origin) for f in listed.split(":") if f]
        return [Path(folder.replace("${ORIGIN}", origin)) for folder in folders]

    def exported(self, names: Iterable[str]) -> set[str]:
        if _GNU_HASH in self._by_kind:
            return set(filter(self._look_up, names))
        return self.all_exported() & {*names}

    def all_exported(self) -> set[str]:
        symbols = self._entries(_DYNSYM, SYMBOL.format)
        return {self._string(_DYNSYM, name) for name, _, _, section in symbols if section}

    def _look_up(self, name: str) -> bool:
        """Follow the name's chain in the GNU hash table. Bit 0 of a link marks the last one."""
        data, table = self._data, self._by_kind[_GNU_HASH].offset
        count, first, bloom_words = struct.unpack_from("<III", data, table)
        buckets, hashed = table + 16 + 8 * bloom_words, 5381
        for byte in os.fsencode(name):
            hashed = (hashed * 33 + byte) & 0xFFFFFFFF
        (index,) = struct.unpack_from("<I", data, buckets + 4 * (hashed % count))
        while index >= max(first, 1):
            (link,) = struct.unpack_from("<I", data, buckets + 4 * (count + index - first))
            if link | 1 == hashed | 1:
                offset = self._by_kind[_DYNSYM].offset + index * SYMBOL.size
                found, _, _, section = SYMBOL.unpack_from(data, offset)
                if section and self._string(_DYNSYM, found) == name:
                    return True
            index = 0 if link & 1 else index + 1
        return False

    def _tags(self, wanted: int) -> list[str]:
        tags = self._entries(_DYNAMIC, "<qQ")
        return [self._string(_DYNAMIC, value) for tag, value in tags if tag == wanted]

    def _entries(self, kind: int, layout: str) -> Iterator[tuple[int, ...]]:
        _, offset, size, _ = self._by_kind.get(kind, (0, 0, 0, 0))
        return struct.iter_unpack(layout, self._data[offset : offset + size])

    def _string(self, kind: int, offset: int) -> str:
        start = self._sections[self._by_kind[kind].link].offset + offset
        return os.fsdecode(self._data[start : self._data.find(b"\0", start)])


def demangled(symbols: Iterable[str]) -> list[str]:
    import ctypes

    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return list(symbols)
    demangle.restype = ctypes.c_char_p
    names = []
    for symbol in symbols:
        plain = symbol.startswith("_Z") and demangle(os.fsencode(symbol), None, None, None)
        names.append(os.fsdecode(plain or symbol))
    return names


def show_symbols(symbols: Iterable[str]) -> str:
    return some_of(demangled(sorted(symbols)))
