"""Make a CUDA wheel of Torch work as a CPU-only one, without NVIDIA's gigabytes of libraries.

Torch's libraries cannot load unless those are there. Each gets a stub, whose functions all
answer as NVIDIA's do on a machine with no GPU. Kernels never link against the stubs.
"""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

_NVIDIA_LIBRARY = re.compile(r"lib(cu|nv|nccl)\w*\.so[.\d]*")
_NVIDIA_FUNCTION = re.compile(r"(cu[A-Z]|cu(blas|da|dnn|fft|pti|rand|solver|sparse)|nccl|nv)\w*")
_DRIVER = "libcuda.so.1"
_REASON = '"this Torch is pinned for CPU, without CUDA"'
# The value of cudaErrorNoDevice. Every other library takes any number but 0 as a failure too.
_NO_DEVICE = 100

# The functions of one library, each with its symbol version or "".
_Functions = dict[str, str]


def make_cpu_only(site: Path, gcc: Path, left_out: dict[str, str]) -> None:
    """`left_out` has the version of each package that this Torch requires and does not get."""
    folder = site / "torch/lib"
    readelf = min(gcc.glob("bin/*-gnu-readelf"))
    needed: dict[str, _Functions] = defaultdict(dict)
    for library in sorted(folder.glob("lib*.so")):
        for soname, functions in _needs_of(library, readelf).items():
            needed[soname] |= functions
    for soname, functions in needed.items():
        if soname != _DRIVER and not (folder / soname).exists():
            source = "".join(_definition(name, left_out) for name in sorted(functions))
            _write_stub(folder / soname, source, functions, gcc)

    # `kernels` and Kiln choose the backend by this.
    version = site / "torch/version.py"
    version.write_text(re.sub(r"(?m)^(cuda\b[^=\n]*)=.*", r"\1= None", version.read_text()))
    # Or else pip would download them for the first package that depends on Torch.
    (metadata,) = site.glob("torch-*.dist-info/METADATA")
    names = "|".join(re.escape(name).replace(r"\-", "[-_]") for name in left_out)
    requirement = rf"(?im)^Requires-Dist: ({names})(?![\w-]).*\n"
    metadata.write_text(re.sub(requirement, "", metadata.read_text()))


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
