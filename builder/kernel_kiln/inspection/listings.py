"""The source that a kernel came from, and its PTX."""

import os
import re
import tempfile
from pathlib import Path

from kernel_kiln.binary.cubin import GpuKernel
from kernel_kiln.binary.fatbin import fatbin_entries
from kernel_kiln.compile.records import Record
from kernel_kiln.inspection.cuda_tools import CudaTools
from kernel_kiln.settings import Settings
from kernel_kiln.util import BuildState, KilnError, UnitFile, process, say, storage

# The head of a function's definition in PTX.
_HEAD = re.compile(
    r"""^ (?:\.\w+\ +)* \.(?:entry|func)\s+
        (?:\([^)]*\)\s*)?    # The return value.
        (?P<name> [\w$]+ )
        [^;{]* (?=\{)        # The parameters. A declaration ends with a semicolon instead.
    """,
    re.MULTILINE | re.VERBOSE,
)


class KernelListings:
    """Traces each kernel to the object file that holds its code, and so to its compile command."""

    def __init__(self, root: Path, folder: Path, settings: Settings, tools: CudaTools) -> None:
        self._root, self._settings, self._tools = root, settings, tools
        self._state = state = BuildState(folder)
        self._objects: list[tuple[Record, bytes]] = []
        for file in state.unit_files(UnitFile.NAMED_RECORD) + state.unit_files(UnitFile.RECORD):
            record = storage.load(file)
            if record and record["source"].endswith(".cu"):
                path = folder / record["object"]
                if path.is_file() and (root / record["source"]).exists():
                    self._objects.append((record, path.read_bytes()))
        self._records: dict[bytes, Record | None] = {}
        self._ptx: dict[str, dict[str, str]] = {}

    def source(self, kernel: GpuKernel) -> str | None:
        record = self._record_of(kernel)
        return record["source"] if record else None

    def ptx(self, kernel: GpuKernel) -> str | None:
        """None for a kernel from a static library."""
        record = self._record_of(kernel)
        if record is None:
            return None
        source, key = record["source"], _key(kernel)
        if source not in self._ptx:
            self._ptx[source] = storage.memo(
                self._state.unit_file("cuda", source, UnitFile.PTX),
                record["input_hash"],
                lambda: self._compile(record),
                is_current=lambda kernels: key in kernels,
            )
        if key not in self._ptx[source]:
            problem = f"{source} now compiles to other code for {kernel.name} than was built"
            hint = "if it was just edited, inspect again, and otherwise use --sass"
            raise KilnError(f"{problem}; {hint}", "stale-build")
        return self._ptx[source][key]

    def _record_of(self, kernel: GpuKernel) -> Record | None:
        code = kernel.entry.code
        if code not in self._records:
            holders = (record for record, content in self._objects if code in content)
            self._records[code] = next(holders, None)
        return self._records[code]

    def _compile(self, record: Record) -> dict[str, str]:
        """Return each kernel's PTX, under a key that holds the machine code made from it.

        All architectures are compiled, since their list is a macro that CUB puts in its names.
        """
        say(f"compiling {record['source']} again for its PTX")
        command = record["command"][:]
        last_c_flag = len(command) - 1 - command[::-1].index("-c")
        command[last_c_flag] = "--fatbin"
        env = {**os.environ, **self._settings.variables, "CCACHE_DISABLE": "1"}
        with tempfile.TemporaryDirectory() as name:
            fatbin = Path(name, "kiln.out")
            command += ["--keep", "--keep-dir", name, "-o", str(fatbin)]
            nvcc = process.run(command, cwd=self._root, env=env, output="merged", timeout=None)
            if nvcc.status != 0:
                problem = f"nvcc gave no PTX for {record['source']}:\n{nvcc.stdout.strip()}"
                raise KilnError(problem, "tool-failed")
            modules = dict(_module(p.read_text(errors="replace")) for p in Path(name).glob("*.ptx"))
            kernels = self._tools.kernels(fatbin_entries(fatbin.read_bytes()))
        # A flag such as -gencode=arch=compute_80,code=sm_86 names a later GPU than its PTX.
        only_module = next(iter(modules.values())) if len(modules) == 1 else {}
        listings = {}
        for kernel in kernels:
            functions = modules.get(kernel.arch.replace(".", ""), only_module)
            if kernel.symbol in functions:
                listings[_key(kernel)] = _with_callees(kernel.symbol, functions)
        return listings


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
                functions[head["name"]] = ptx[head.start() : token.end()] + "\n"
                break
    return re.findall(r"(?m)^\.target\s+sm_(\w+)", ptx)[0], functions


def _with_callees(symbol: str, functions: dict[str, str]) -> str:
    wanted = [symbol]
    for name in wanted:
        words = dict.fromkeys(re.findall(r"(?<![.%\w$])[\w$]+", functions[name]))
        callees = [w for w in words if ".func" in functions.get(w, "").partition("(")[0]]
        wanted += [callee for callee in callees if callee not in wanted]
    return "\n".join(functions[name] for name in wanted)
