"""Change a kernel's plan into the one that cpp_extension would have, flag for flag."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.cxx.includes import SourceText
from kernel_kiln.jit.project import BINDING, INCLUDE
from kernel_kiln.jit.request import Request
from kernel_kiln.plan.flags import system_folders
from kernel_kiln.plan.ops_name import EXTENSION_MACRO, TORCH_MACRO, WRAPPERS, name_flag
from kernel_kiln.plan.planner import Plan, Unit
from kernel_kiln.toolchain.torch import wheel_folders

_NO_HALF = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
_OF_KERNELS = ("CPU_KERNEL", "CUDA_KERNEL", "ENABLE_FP8", "ONNX_NAMESPACE=onnx_c2")
_WITH_PYBIND11 = "TORCH_API_INCLUDE_EXTENSION_H"
_ARCH_FLAG = re.compile(r"-arch|-gencode|--gpu-architecture|--generate-code")
_PATH_FLAGS = ("-I", "-L", "-isystem", "-include")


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
        request, is_binding = self.request, unit.source == BINDING
        given = request.cuda_flags if unit.is_device_code else request.cxx_flags
        # The plan ends with the section's own flags.
        cut = len(unit.flags) - (1 if is_binding else len(given))
        kilns, own = list(unit.flags[:cut]), self._from_folder(unit.flags[cut:])
        dropped = {f"-D{define}" for define in (*plan.framework.defines, *_OF_KERNELS)}
        dropped.add("--expt-extended-lambda")
        if unit.is_device_code and any(map(_ARCH_FLAG.match, own)):
            dropped.update(filter(_ARCH_FLAG.match, kilns))
        kilns = [flag for flag in kilns if flag not in dropped and not flag.startswith("-I")]
        # Kiln's wrappers of Torch's headers are for ops that are named by a kernel's id.
        changed = {str(WRAPPERS): str(INCLUDE), name_flag(TORCH_MACRO): name_flag(EXTENSION_MACRO)}
        kilns = [changed.get(flag, flag.replace("-std=gnu++", "-std=c++")) for flag in kilns]
        if toolchain.torch and not toolchain.torch.cxx11_abi:
            kilns.append("-D_GLIBCXX_USE_CXX11_ABI=0")
        if unit.is_device_code:
            kilns += [f"-D__CUDA_NO_{name}__" for name in _NO_HALF]
        if not request.is_standalone:
            kilns.append(f"-D{_WITH_PYBIND11}")
        if is_binding:
            return replace(unit, flags=(*kilns, *own))

        # The compiler ignores -I for a system folder, but Kiln would take those headers as own.
        system = {f"-I{folder}" for folder in system_folders(plan.framework, toolchain)}
        flags = [*(f"-I{folder}" for folder in self._include_folders()), *kilns, *own]
        flags = [flag for flag in flags if flag not in system]
        if not request.is_standalone and (self.names_all or self._mentions_name(unit, flags)):
            flags.insert(len(flags) - len(own), name_flag(TORCH_MACRO, request.name))
        return replace(unit, flags=tuple(flags))

    def _mentions_name(self, unit: Unit, flags: list[str]) -> bool:
        texts = SourceText(self.root, unit.source, flags).files.values()
        return any(TORCH_MACRO in text for text in (*texts, *flags))

    def _include_folders(self) -> Iterator[str]:
        request = self.request
        # cpp_extension writes inline sources there, so they find the headers that lie beside them.
        if request.texts and request.folder and self._has_headers_beside(Path(request.folder)):
            yield request.folder
        yield from request.include
        if request.with_cuda and "CUDA_INC_PATH" in request.variables:
            yield request.variables["CUDA_INC_PATH"]
        if cudnn := self._cudnn():
            yield f"{cudnn}/include"

    def _has_headers_beside(self, folder: Path) -> bool:
        names = re.findall(r'#\s*include\s*"([^"]+)"', "\n".join(self.request.texts.values()))
        return any((folder / name).is_file() for name in names)

    def _cudnn(self) -> str | None:
        variables = self.request.variables if self.request.with_cuda else {}
        return variables.get("CUDNN_HOME") or variables.get("CUDNN_PATH")

    def _from_folder(self, flags: Sequence[str]) -> list[str]:
        """cpp_extension compiles in the build directory, so relative paths start there."""
        folder, result = self.request.folder, list[str]()
        for flag in flags:
            if result[-1:] in (["-I"], ["-L"]):
                flag = result.pop() + flag
            prefix = next((start for start in _PATH_FLAGS if flag.startswith(start)), "")
            path = flag.removeprefix(prefix)
            if folder and path and not path.startswith(("-", "/")) and Path(folder, path).exists():
                flag = prefix + os.path.normpath(Path(folder, path))
            result.append(flag)
        return result

    def _link_flags(self, plan: Plan, toolchain: Toolchain) -> tuple[str, ...]:
        """All symbols are exported, for ctypes, but an earlier version's never take their place."""
        kilns = list(plan.link_flags)
        script = next(at for at, flag in enumerate(kilns) if flag.startswith("--version-script"))
        kilns[script] = "-Bsymbolic"
        own = self._from_folder(self.request.link_flags)
        folders = _library_folders(toolchain)
        if cudnn := self._cudnn():
            folders.append(Path(cudnn, "lib64"))
        if own:
            given = [Path(flag[2:]) for flag in own if flag.startswith("-L")]
            own = [_versioned(flag, [*given, *folders]) for flag in own]
            own += [f"-L{folder}" for folder in folders]
        # A static library may need Torch's, which must then come after it.
        return (*own, *kilns)


def for_program(plan: Plan, toolchain: Toolchain) -> list[str]:
    """Torch's libraries register their backends as they load, so each is needed."""
    flags = [flag for flag in plan.link_flags if not flag.endswith("/libtorch_python.so")]
    flags = [flag.replace(",--as-needed", ",--no-as-needed") for flag in flags]
    return [*flags, *(f"-Wl,-rpath,{folder}" for folder in _library_folders(toolchain))]


def _library_folders(toolchain: Toolchain) -> list[Path]:
    torch, device = toolchain.torch, toolchain.device
    assert torch is not None
    folders = [torch.lib]
    if device:
        folders += [library.parent for library in device.libraries]
        folders += wheel_folders("lib", device.version, torch)
    return list(dict.fromkeys(folders))


def _versioned(flag: str, folders: list[Path]) -> str:
    """NVIDIA's wheels have libcublas.so.13, but not the libcublas.so that -lcublas looks for."""
    if not flag.startswith("-l") or flag.startswith("-l:"):
        return flag
    for folder in folders:
        if any((folder / f"lib{flag[2:]}{suffix}").exists() for suffix in (".so", ".a")):
            break
        if found := sorted(folder.glob(f"lib{flag[2:]}.so.[0-9]*")):
            return str(found[0])
    return flag
