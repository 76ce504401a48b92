"""The source that a kernel came from, and its PTX and SASS."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from kernel_kiln.binary.cubin import GpuKernel, read_kernels
from kernel_kiln.binary.fatbin import images
from kernel_kiln.compile.records import Record
from kernel_kiln.inspection.cuda_tools import Tools
from kernel_kiln.settings import Settings
from kernel_kiln.util import storage
from kernel_kiln.util.console import say
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.process import capture
from kernel_kiln.util.state import STATE_FOLDER

# The head of a definition, up to its brace. A declaration has a semicolon in place of that.
_HEAD = re.compile(r"(?m)^(?:\.\w+ +)*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*(?=\{)")


class Listings:
    def __init__(self, root: Path, folder: Path, settings: Settings, tools: Tools) -> None:
        self._root, self._settings, self._tools = root, settings, tools
        units = folder / STATE_FOLDER / "units"
        stores = [*sorted(units.glob("*.named")), *sorted(units.glob("*.record"))]
        self._objects: list[tuple[Path, Record, bytes]] = [
            (store, record, path.read_bytes())
            for store in stores
            if (record := storage.load(store)) and record["source"].endswith(".cu")
            if (path := folder / record["object"]).is_file() and (root / record["source"]).exists()
        ]
        self._origins: dict[bytes, tuple[Path, Record] | None] = {}
        self._ptx: dict[Path, dict[str, str]] = {}

    def source(self, kernel: GpuKernel) -> str | None:
        origin = self._origin(kernel)
        return origin[1]["source"] if origin else None

    def sass(self, kernel: GpuKernel) -> str:
        nvdisasm = self._tools.find("nvdisasm", "--sass")
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            Path(cubin.name).write_bytes(kernel.image.cubin)
            options = ["--print-code", "--print-line-info", "-fun", str(kernel.symbol_index)]
            return capture([nvdisasm, *options, cubin.name]).strip("\n") + "\n"

    def ptx(self, kernel: GpuKernel) -> str | None:
        """None for a kernel from a static library."""
        origin = self._origin(kernel)
        if origin is None:
            return None
        store, record = origin[0].with_suffix(".ptx"), origin[1]
        if store not in self._ptx:
            saved = storage.load(store) or {}
            if saved.get("shape") != record["shape"] or _key(kernel) not in saved["kernels"]:
                saved = {"shape": record["shape"], "kernels": self._compile(record)}
                storage.save(store, saved)
            self._ptx[store] = saved["kernels"]
        if _key(kernel) not in self._ptx[store]:
            raise KilnError(
                f"{record['source']} now compiles to other code for {kernel.name} than was built; "
                "if it was just edited, inspect again, and otherwise use --sass"
            )
        return self._ptx[store][_key(kernel)]

    def _origin(self, kernel: GpuKernel) -> tuple[Path, Record] | None:
        stored = kernel.image.stored
        if stored not in self._origins:
            holders = ((store, record) for store, record, data in self._objects if stored in data)
            self._origins[stored] = next(holders, None)
        return self._origins[stored]

    def _compile(self, record: Record) -> dict[str, str]:
        """Return each kernel's PTX, under a key that holds the machine code made from it.

        All architectures are compiled, since their list is a macro that CUB puts in its names.
        """
        say(f"compiling {record['source']} again for its PTX")
        command = record["command"][:]
        command[len(command) - 1 - command[::-1].index("-c")] = "--fatbin"
        with tempfile.TemporaryDirectory() as name:
            fatbin = Path(name, "kiln.out")
            result = subprocess.run(
                [*command, "--keep", "--keep-dir", name, "-o", str(fatbin)],
                cwd=self._root,
                env={**os.environ, **self._settings.variables, "CCACHE_DISABLE": "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
            if result.returncode != 0:
                output = (result.stdout + result.stderr).strip()
                raise KilnError(f"nvcc gave no PTX for {record['source']}:\n{output}")
            modules = dict(_module(p.read_text(errors="replace")) for p in Path(name).glob("*.ptx"))
            kernels = read_kernels(images(fatbin.read_bytes(), self._tools))
        # A flag such as -gencode=arch=compute_80,code=sm_86 names a later GPU than its PTX.
        only = next(iter(modules.values())) if len(modules) == 1 else {}
        return {
            _key(kernel): _with_callees(kernel.symbol, functions)
            for kernel in kernels
            if kernel.symbol in (functions := modules.get(kernel.arch.replace(".", ""), only))
        }


def _key(kernel: GpuKernel) -> str:
    return f"{kernel.arch} {kernel.code_digest} {kernel.name}"


def _module(ptx: str) -> tuple[str, dict[str, str]]:
    """Return what follows `sm_` in the target, and the text of each function."""
    functions = {}
    for head in _HEAD.finditer(ptx):
        depth = 0
        # Inline assembly may put a brace in any column, and comments hold any text.
        for token in re.compile(r"//.*|[{}]").finditer(ptx, head.end()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth == 0:
                functions[head[1]] = ptx[head.start() : token.end()] + "\n"
                break
    return re.findall(r"(?m)^\.target\s+sm_(\w+)", ptx)[0], functions


def _with_callees(symbol: str, functions: dict[str, str]) -> str:
    wanted = [symbol]
    for name in wanted:
        words = dict.fromkeys(re.findall(r"(?<![.%\w$])[\w$]+", functions[name]))
        callees = [w for w in words if ".func" in functions.get(w, "").partition("(")[0]]
        wanted += [callee for callee in callees if callee not in wanted]
    return "\n".join(functions[name] for name in wanted)
