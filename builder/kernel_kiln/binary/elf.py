"""Read a whole ELF file, with pyelftools. symbols.py has the quick reader that builds use."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

from elftools.elf.elffile import ELFFile


class ElfSections:
    """The sections of a library or a cubin. They are read from `stream` on demand."""

    def __init__(self, stream: IO[bytes]) -> None:
        elf: Any = ELFFile(stream)
        self.machine: str = elf["e_machine"].removeprefix("EM_").lower()
        self.by_name: dict[str, Any] = {section.name: section for section in elf.iter_sections()}
        self.of_type = elf.iter_sections

    def contents(self, name: str) -> bytes:
        return bytes(self.by_name[name].data()) if name in self.by_name else b""

    def symbols(self, kind: str) -> list[Any]:
        return [symbol for section in self.of_type(kind) for symbol in section.iter_symbols()]


class LibraryInfo(NamedTuple):
    """What a shared library needs and defines."""

    path: Path
    machine: str
    needed: list[str]
    search_paths: list[str]
    # Each undefined symbol, with the version that it asks for, or "".
    imports: dict[str, str]
    versions: set[str]
    exports: set[str]
    # With the local symbols, unless the library is stripped.
    defined: set[str]


def read_library(path: Path) -> LibraryInfo:
    with path.open("rb") as stream:
        elf = ElfSections(stream)
        dynamic = elf.symbols("SHT_DYNSYM")
        if not dynamic:
            raise ValueError("it has no dynamic symbols")
        tags = [tag for section in elf.of_type("SHT_DYNAMIC") for tag in section.iter_tags()]
        search_paths = [getattr(tag, "rpath", "") or getattr(tag, "runpath", "") for tag in tags]
        versions = {}
        for section in elf.of_type("SHT_GNU_verneed"):
            for _, entries in section.iter_versions():
                versions.update({entry["vna_other"]: entry.name for entry in entries})
        indexes = [symbol["ndx"] for symbol in elf.symbols("SHT_GNU_versym")]
        imports = {}
        for number, symbol in enumerate(dynamic):
            if symbol.name and symbol["st_shndx"] == "SHN_UNDEF":
                imports[symbol.name] = versions.get(indexes[number], "") if indexes else ""
        return LibraryInfo(
            path=path,
            machine=elf.machine,
            needed=[tag.needed for tag in tags if hasattr(tag, "needed")],
            search_paths=[each for each in search_paths if each],
            imports=imports,
            versions=set(versions.values()),
            exports=_defined(s for s in dynamic if s["st_info"]["bind"] != "STB_LOCAL"),
            defined=_defined([*dynamic, *elf.symbols("SHT_SYMTAB")]),
        )


def _defined(symbols: Iterable[Any]) -> set[str]:
    return {s.name for s in symbols if s.name and s["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS")}
