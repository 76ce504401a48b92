"""What a shared library needs, defines and holds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from kernel_kiln.audit.search import matches_in
from kernel_kiln.binary.symbols import demangled
from kernel_kiln.util.console import some_of


@dataclass(frozen=True)
class Library:
    place: str
    path: Path
    machine: str
    needed: list[str]
    search_paths: list[str]
    # Each symbol that it asks for, with the version that it asks for, or "".
    imports: dict[str, str]
    versions: set[str]
    exports: set[str]
    # With the local ones, unless the library is stripped.
    defined: set[str]
    fatbins: bytes

    def holds(self, text: bytes) -> bool:
        return bool(matches_in(self.path, re.compile(re.escape(text))))


def read_library(path: Path, place: str) -> Library:
    with path.open("rb") as stream:
        elf: Any = ELFFile(stream)
        tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]
        versions = {
            entry["vna_other"]: entry.name
            for section in elf.iter_sections("SHT_GNU_verneed")
            for _, entries in section.iter_versions()
            for entry in entries
        }
        indexes = [symbol["ndx"] for symbol in _symbols(elf, "SHT_GNU_versym")]
        dynamic = _symbols(elf, "SHT_DYNSYM")
        if not dynamic:
            raise ValueError("it has no dynamic symbols")
        fatbins = elf.get_section_by_name(".nv_fatbin")
        return Library(
            place=place,
            path=path,
            machine=elf["e_machine"].removeprefix("EM_").lower(),
            needed=[tag.needed for tag in tags if hasattr(tag, "needed")],
            search_paths=[
                p for t in tags for k in ("rpath", "runpath") if (p := getattr(t, k, ""))
            ],
            imports={
                symbol.name: versions.get(indexes[index], "") if indexes else ""
                for index, symbol in enumerate(dynamic)
                if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"
            },
            versions=set(versions.values()),
            exports=_defined(s for s in dynamic if s["st_info"]["bind"] != "STB_LOCAL"),
            defined=_defined([*dynamic, *_symbols(elf, "SHT_SYMTAB")]),
            fatbins=fatbins.data() if fatbins else b"",
        )


def show_symbols(symbols: Iterable[str]) -> str:
    return some_of(demangled(sorted(symbols)))


def _symbols(elf: Any, kind: str) -> list[Any]:
    return [symbol for section in elf.iter_sections(kind) for symbol in section.iter_symbols()]


def _defined(symbols: Iterable[Any]) -> set[str]:
    return {s.name for s in symbols if s.name and s["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS")}
