"""Name the causes of well-known compiler and linker failures."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain, all_backends
from kernel_kiln.cxx.compiler_output import COLOUR
from kernel_kiln.project.model import STABLE_ABI_SHIM, Project
from kernel_kiln.project.patterns import is_build_output

_STABLE_ONLY = r"error.*should not be included when.*TORCH_STABLE_ONLY"
_PYBIND11 = r"^.*/pybind11/\S+\.h(?::\d+:\d+|\(\d+\)): error.*(?:_typeobject|PyTuple_GET_)"
_NO_HEADER = r"fatal error: (?:(\S+): No such file or directory|'(\S+)' file not found)"
# A pattern for a line of the failure, and the hint, in which \1 is the pattern's group.
_KNOWN = {
    _STABLE_ONLY: (
        "build.toml sets stable-abi, which allows only the headers in torch/csrc/stable and "
        "torch/headeronly; include those, or remove stable-abi"
    ),
    _PYBIND11: (
        "pybind11 cannot compile for Python's stable ABI, and Kiln did not see that this kernel "
        "uses it; include torch/extension.h by that name in a source that build.toml lists"
    ),
    r"error.*unsupported (?:GNU|clang) version": (
        "nvcc refuses this host compiler; name an older one in CUDAHOSTCXX, or add "
        "-allow-unsupported-compiler to CUDAFLAGS at your own risk"
    ),
    r"Unsupported \.version|error: macro .__cudaLaunch.|error.*toolkit headers are incompatible": (
        "the parts of the CUDA toolkit come from different releases; `kiln doctor` lists them, "
        "with the command that fixes it"
    ),
    r"error +: .* requires \.target sm_(\d+)(\d[af]?) or higher": (
        r"that instruction needs capability \1.\2; list only such GPUs in the section's "
        "cuda-capabilities, or guard the code with __CUDA_ARCH__"
    ),
    r"error +: .* not supported on \.target 'sm_(\d+)(\d[af]?)'": (
        r"capability \1.\2 lacks that instruction; list the ones that have it in the section's "
        "cuda-capabilities, where some need a suffix, as 9.0a does for wgmma"
    ),
    r"error +: .* uses too much shared data": (
        "a kernel can have only 48 KB of static shared memory; use `extern __shared__`, and raise "
        "cudaFuncAttributeMaxDynamicSharedMemorySize with cudaFuncSetAttribute"
    ),
    r"ptxas fatal +: Unresolved extern function": (
        "a __device__ function is not defined in the file that calls it; define it inline in a "
        "header, or add -rdc=true to cuda-flags"
    ),
    r"^(\S.*?):\d+:\d+: error: .*\b__(?:global|device)__. does not name a type": (
        r"\1 holds CUDA code, but went to the C++ compiler; only .cu files go to nvcc"
    ),
    r"error: inlining failed in call to .always_inline.*target specific option mismatch": (
        "that intrinsic needs an instruction set that is not enabled; add its flag, such as "
        "-mavx2 or -mfma, to the section's cxx-flags"
    ),
    r"multiple definition of [`'](.+?)'": (
        r"\1 is defined in more than one source; if it is in a header, mark it inline"
    ),
    r"(?:cannot find|unable to find library) -l([^\s:]+)": (
        r"the linker finds no lib\1.so or lib\1.a; install it, or add its folder to library-dirs"
    ),
    r"recompile with -fPIC": (
        "a kernel is a shared library, so all that it links must be compiled with -fPIC"
    ),
    r"relocation truncated to fit|error: relocation overflow": (
        "the library is over 2 GB; build fewer cuda-capabilities, or add "
        "-Xfatbin=-compress-all to cuda-flags"
    ),
    r"No space left on device": (
        "the disk of the build folder or of TMPDIR is full; `kiln clean` frees Kiln's share"
    ),
}


def hints(output: str, project: Project, toolchain: Toolchain) -> list[str]:
    """One for each known failure in `output`."""
    # A template's name can fill megabytes, and the patterns would crawl over it.
    text = "\n".join(line[:2000] for line in re.sub(COLOUR, "", output).splitlines())
    found = {pattern: re.search(pattern, text, re.MULTILINE) for pattern in _KNOWN}
    said = [match.expand(_KNOWN[pattern]) for pattern, match in found.items() if match]
    for header in dict.fromkeys("".join(groups) for groups in re.findall(_NO_HEADER, text)):
        said += _header_hints(header, project, toolchain)
    return said


def _header_hints(header: str, project: Project, toolchain: Toolchain) -> Iterator[str]:
    backend = toolchain.backend.name
    owners = [each.name for each in all_backends() if each.owns_header(header)]
    if folder := _folder_with(header, project.root):
        yield f'{header} is in {folder}; add "{folder}" to the section\'s include in build.toml'
    elif header.startswith(("cutlass/", "cute/")):
        yield f'{header} is CUTLASS; add one, such as "cutlass_3_8", to the section\'s depends'
    elif toolchain.tvm_ffi and header.startswith(("ATen/", "c10/", "torch/", "Python.h")):
        yield f"a [tvm-ffi] kernel sees no header of Torch's or Python's; do without {header}"
    elif not owners and any(STABLE_ABI_SHIM in s.depends for s in project.sections):
        yield (
            f"if {header} is part of {STABLE_ABI_SHIM}, which Kiln does not supply, copy it into "
            "a folder that the section's include names"
        )
    elif owners == [backend] and toolchain.device:
        yield from toolchain.device.header_hints(header)
    elif owners:
        yield (
            f"{header} is for {owners[0]}, and this is the {backend} build; put the code that "
            f"needs it under `#ifdef {owners[0].upper()}_KERNEL`, or in a {owners[0]} section"
        )


def _folder_with(header: str, root: Path) -> str | None:
    if header.startswith(("/", "..")):
        return None
    for folder, children, files in os.walk(root):
        if "pyvenv.cfg" in files:
            children.clear()
        elif Path(folder, header).is_file():
            return os.path.relpath(folder, root)
        children[:] = sorted(c for c in children if not (is_build_output(c) or c.startswith(".")))
    return None
