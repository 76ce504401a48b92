"""Let a CUDA wheel of Torch load without NVIDIA's gigabytes of libraries.

Each gets a stub, whose functions all answer as NVIDIA's do on a machine with no GPU. Kernels never
link against the stubs.
"""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

_NVIDIA_LIBRARY = re.compile(r"lib(cu|nv|nccl)\w*\.so[.\d]*")
_NVIDIA_FUNCTION = re.compile(r"(cu[A-Z]|cu(blas|da|dnn|fft|pti|rand|solver|sparse)|nccl|nv)\w*")
_DRIVER = "libcuda.so.1"
_REASON = '"this Torch is pinned without its own CUDA libraries"'
# The value of cudaErrorNoDevice. Every other library takes any number but 0 as a failure too.
_NO_DEVICE = 100

# The functions of one library, each with its symbol version or "".
_Functions = dict[str, str]


def write_stubs(users: list[Path], folder: Path, gcc: Path, left_out: dict[str, str]) -> list[Path]:
    """Write into `folder` what `users`, some of the libraries in torch/lib, need of NVIDIA's."""
    own = users[0].parent
    readelf = min(gcc.glob("bin/*-gnu-readelf"))
    needed: dict[str, _Functions] = defaultdict(dict)
    for library in users:
        for soname, functions in _needs_of(library, readelf).items():
            needed[soname] |= functions
    folder.mkdir(exist_ok=True)
    stubs = [folder / name for name in needed if name != _DRIVER and not (own / name).exists()]
    for stub in stubs:
        functions = needed[stub.name]
        source = "".join(_definition(name, left_out) for name in sorted(functions))
        _write_stub(stub, source, functions, gcc)
    return stubs


def _needs_of(library: Path, readelf: Path) -> dict[str, _Functions]:
    def read(option: str) -> str:
        return subprocess.check_output([readelf, "--wide", option, library], text=True)

    sonames = re.findall(r"\(NEEDED\).*\[(.*)\]", read("--dynamic"))
    needs: dict[str, _Functions] = {name: {} for name in sonames if _NVIDIA_LIBRARY.fullmatch(name)}
    if not needs:
        return {}
    owners = {}
    for requirement in read("--version-info").split("File: ")[1:]:
        for version in re.findall(r"Name: (\S+)", requirement):
            owners[version] = requirement.split()[0]
    for name, version in re.findall(r"GLOBAL +DEFAULT +UND (\w+)(?:@(\S+))?", read("--dyn-syms")):
        if owners.get(version) in needs:
            needs[owners[version]][name] = version
        elif not version and _NVIDIA_FUNCTION.fullmatch(name):
            # Nothing says which library has it, and any will do.
            for functions in needs.values():
                functions[name] = ""
    return needs


def _write_stub(path: Path, source: str, functions: _Functions, gcc: Path) -> None:
    Path("stub.c").write_text(source)
    command: list[str | Path] = [gcc / "bin/gcc", "-shared", "-fPIC", "-nostdlib", "stub.c"]
    by_version: dict[str, str] = defaultdict(str)
    for name, version in sorted(functions.items()):
        if version:
            by_version[version] += f"{name}; "
    if by_version:
        nodes = [f"{version} {{ global: {names}}};\n" for version, names in by_version.items()]
        Path("stub.map").write_text("".join(nodes))
        command.append("-Wl,--version-script=stub.map")
    subprocess.run([*command, f"-Wl,-soname,{path.name}", "-o", path], check=True)


def _definition(name: str, left_out: dict[str, str]) -> str:
    cudnn = [version for package, version in left_out.items() if "cudnn-cu" in package]
    # Torch raises an error unless this is the version that it was built with.
    if name in ("cudnnGetProperty", "cudnnGetVersion") and cudnn:
        major, minor, patch = map(int, cudnn[0].split(".")[:3])
        if name == "cudnnGetVersion":
            return f"long {name}(void) {{ return {major * 10000 + minor * 100 + patch}; }}\n"
        parts = f"(int[]){{{major}, {minor}, {patch}}}"
        return f"int {name}(int part, int *value) {{ *value = {parts}[part]; return 0; }}\n"
    if name in ("cuptiGetResultString", "cuptiGetErrorMessage"):
        return f"int {name}(int status, const char **text) {{ *text = {_REASON}; return 0; }}\n"
    if re.search(r"Get(Error|Status)(String|Name)$", name):
        return f"const char *{name}(void) {{ return {_REASON}; }}\n"
    return f"long {name}(void) {{ return {_NO_DEVICE}; }}\n"
