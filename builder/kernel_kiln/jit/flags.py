"""Change a kernel's plan into the one that cpp_extension would have, flag for flag."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.cxx.includes import SourceText
from kernel_kiln.jit.project import BINDING, INCLUDE
from kernel_kiln.jit.request import Request
from kernel_kiln.plan.flags import system_folders
from kernel_kiln.plan.ops_name import EXTENSION_MACRO, TORCH_MACRO, WRAPPERS, name_flag
from kernel_kiln.plan.planner import Plan, Unit
from kernel_kiln.util import resources

_NO_HALF = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
_OF_KERNELS = ("CPU_KERNEL", "CUDA_KERNEL", "ENABLE_FP8", "ONNX_NAMESPACE=onnx_c2")
_WITH_PYBIND11 = "TORCH_API_INCLUDE_EXTENSION_H"
_ARCH_FLAG = re.compile(r"-arch|-gencode|--gpu-architecture|--generate-code")


@dataclass(frozen=True)
class Adapter:
    request: Request
    root: Path
    # Otherwise only a source that mentions the name gets it, and the others serve any name.
    names_all: bool
    then: Callable[[Plan], None]

    def __call__(self, plan: Plan, toolchain: Toolchain) -> Plan:
        framework = replace(plan.framework, name_macro=EXTENSION_MACRO, module_flags=())
        has_archs = any(map(_ARCH_FLAG.match, self.request.cuda_flags))
        plan = replace(
            plan,
            framework=framework,
            units=tuple(self._unit(unit, plan, toolchain) for unit in plan.units),
            link_flags=self._link_flags(plan, toolchain),
            notes=() if has_archs else tuple(note.partition(": ")[2] for note in plan.notes),
        )
        self.then(plan)
        return plan

    def _unit(self, unit: Unit, plan: Plan, toolchain: Toolchain) -> Unit:
        request = self.request
        if unit.source == BINDING:
            return replace(unit, flags=tuple(self._as_torchs(unit, [], plan, toolchain)))
        given = request.cuda_flags if unit.is_device_code else request.cxx_flags
        flags = [f"-I{folder}" for folder in request.include]
        flags += self._as_torchs(unit, given, plan, toolchain)
        # The compiler ignores -I for a system folder, but Kiln would take those headers as own.
        system = {f"-I{folder}" for folder in system_folders(plan.framework, toolchain)}
        flags = [flag for flag in flags if flag not in system]
        if not request.is_standalone and (self.names_all or self._mentions_name(unit, flags)):
            flags.insert(0, name_flag(TORCH_MACRO, request.name))
        return replace(unit, flags=tuple(flags))

    def _as_torchs(
        self, unit: Unit, given: list[str], plan: Plan, toolchain: Toolchain
    ) -> list[str]:
        """`given` are the caller's flags among the unit's, which stay as they are."""
        dropped = {f"-D{define}" for define in (*plan.framework.defines, *_OF_KERNELS)}
        dropped |= {f"-I{self.root / 'csrc'}", f"-I{resources.CMAKE / 'include/torch-ext'}"}
        dropped.add("--expt-extended-lambda")
        if unit.is_device_code and any(map(_ARCH_FLAG.match, given)):
            dropped.update(filter(_ARCH_FLAG.match, unit.flags))
        standard = plan.framework.standard
        changed = {
            f"-std=gnu++{standard}": f"-std=c++{standard}",
            name_flag(TORCH_MACRO): name_flag(EXTENSION_MACRO),
            # Kiln's wrappers of Torch's headers are for ops that are named by a kernel's id.
            str(WRAPPERS): str(INCLUDE),
        }
        flags = [] if self.request.is_standalone else [f"-D{_WITH_PYBIND11}"]
        if toolchain.torch and not toolchain.torch.cxx11_abi:
            flags.append("-D_GLIBCXX_USE_CXX11_ABI=0")
        if unit.is_device_code:
            flags += [f"-D__CUDA_NO_{name}__" for name in _NO_HALF]
        for flag in unit.flags:
            if flag in given:
                flags.append(flag)
            elif flag not in dropped:
                flags.append(changed.get(flag, flag))
        return flags

    def _mentions_name(self, unit: Unit, flags: list[str]) -> bool:
        texts = SourceText(self.root, unit.source, flags).files.values()
        return any(TORCH_MACRO in text for text in (*texts, *flags))

    def _link_flags(self, plan: Plan, toolchain: Toolchain) -> tuple[str, ...]:
        """All symbols are exported, for ctypes, but an earlier version's never take their place."""
        flags = list(plan.link_flags)
        flags[flags.index(f"--version-script={resources.CMAKE / 'exports.map'}")] = "-Bsymbolic"
        # Torch loads only some of the toolkit's libraries, and a program starts with none.
        if self.request.link_flags or self.request.is_standalone:
            for folder in toolchain.library_folders:
                if folder.name != "stubs":
                    flags += ["-Xlinker", "-rpath", "-Xlinker", str(folder)]
        return tuple(flags)


def for_program(plan: Plan) -> list[str]:
    """Torch's libraries register their backends as they load, so each is needed."""
    flags = [flag for flag in plan.link_flags if not flag.endswith("/libtorch_python.so")]
    return [flag.replace("-state,--as-needed", "-state,--no-as-needed") for flag in flags]
