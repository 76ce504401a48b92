"""Write the guard for one CUDA runtime: which of its functions can be given a kernel, and where."""

import re
from collections.abc import Mapping
from pathlib import Path

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.util.focus import LOG_VARIABLE

_REGISTER = "__cudaRegisterFunction"
# Each of these has the kernel's address among its first three arguments, if it takes one.
_MAY_TAKE_ADDRESS = re.compile(r"(__)?cuda(Func|Occupancy|Launch\w*Kernel|GetKernel|GetFuncBy)\w*")
_FIRST_ARGUMENTS = "check(a0); check(a1); check(a2)"
# These take a structure that holds it: the argument's index, and the address's offset in that.
_TAKE_STRUCTURE = {
    "cudaGraphAddKernelNode": (4, 0),
    "cudaGraphKernelNodeSetParams": (1, 0),
    "cudaGraphExecKernelNodeSetParams": (2, 0),
    "cudaGraphAddNode": (5, 16),
    "cudaGraphAddNode_v2": (5, 16),
    "cudaGraphNodeSetParams": (1, 16),
    "cudaGraphExecNodeSetParams": (2, 16),
    "cudaLaunchCooperativeKernelMultiDevice": (0, 0),
}
_IN_CUDA_12 = {"cudaGraphAddNode": (4, 16)}


def watched_functions(runtime: Path) -> dict[str, str]:
    """The C++ that checks each one's arguments, by its name."""
    structures = _TAKE_STRUCTURE | (_IN_CUDA_12 if runtime.name.endswith(".12") else {})
    watched = {}
    for name in sorted(SharedLibrary(runtime).all_exported()):
        if name in structures:
            watched[name] = "check_field(a{}, {})".format(*structures[name])
        elif _MAY_TAKE_ADDRESS.fullmatch(name):
            watched[name] = _FIRST_ARGUMENTS
    return watched


def guard_source(watched: Mapping[str, str]) -> str:
    lines = [f'#define KILN_LOG_VARIABLE "{LOG_VARIABLE}"']
    lines.append(Path(__file__).with_name("guard.cpp").read_text())
    lines += [f"KILN_WATCH({name}, {checks})" for name, checks in watched.items()]
    return "\n".join([*lines, ""])


def link_flags(watched: Mapping[str, str]) -> list[str]:
    return [f"-Wl,--wrap={name}" for name in (_REGISTER, *watched)]


def left_out_definition(left_out: Mapping[str, int]) -> str:
    """The list that the guard reads. It is a part of the library, so the two always agree."""
    lines = "".join(f'"{left_out[name]} {name}\\n"\n' for name in sorted(left_out))
    return f'extern "C" const char kiln_left_out[] = ""\n{lines};\n'
