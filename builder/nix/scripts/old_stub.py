"""Stand in, at link time, for an old C++ runtime of a system for which none can be pinned.

A runtime keeps every version of every symbol. So the old one is the cross compiler's own, without
the versions that came after those of the native old one.
"""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

# The type, name and version of each defined symbol, in readelf's table.
_SYMBOL = re.compile(r"(FUNC|OBJECT|TLS) +\w+ +DEFAULT +\d+ (\w+)@@?(\S+)")
_TYPES = {"FUNC": "function", "OBJECT": "object", "TLS": "tls_object"}
_SECTIONS = {"FUNC": ".text", "OBJECT": ".data", "TLS": '.section .tbss,"awT",%nobits'}


def write_old_stub(gcc: Path, native: Path, stub: Path) -> None:
    compiler, readelf = gcc / "bin/g++", min(gcc.glob("bin/*-gnu-readelf"))

    def symbols(library: str | Path) -> list[tuple[str, str, str]]:
        table = subprocess.check_output([readelf, "--wide", "--dyn-syms", library], text=True)
        return _SYMBOL.findall(table)

    new = subprocess.check_output([compiler, f"-print-file-name={stub.name}"], text=True).strip()
    old_versions = {version for *_, version in symbols(native)}
    kept = [symbol for symbol in symbols(new) if symbol[2] in old_versions]
    kept.sort(key=lambda symbol: [int(number) for number in re.findall(r"\d+", symbol[2])])
    source, by_version = "", defaultdict(list)
    # Of a symbol's versions, the last one that remains is the default.
    for kind, name, version in {symbol[1]: symbol for symbol in kept}.values():
        source += f"{_SECTIONS[kind]}\n.globl {name}\n.type {name}, %{_TYPES[kind]}\n"
        source += f".size {name}, 16\n.balign 16\n{name}: .zero 16\n"
        by_version[version].append(f"{name};")
    nodes = [f"{version} {{ {' '.join(names)} }};\n" for version, names in by_version.items()]
    Path("stub.s").write_text(source)
    Path("stub.map").write_text("".join(nodes))
    stub.parent.mkdir(exist_ok=True)
    options = ["-shared", "-nostdlib", f"-Wl,-soname,{stub.name},--version-script=stub.map"]
    subprocess.run([compiler, *options, "stub.s", "-o", stub], check=True)
