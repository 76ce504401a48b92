"""Gather what all launchers of one build need to know."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_kiln import __version__
from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.compile.cmake.folder import CMakeFolder
from kernel_kiln.compile.records import Compiler, Context
from kernel_kiln.plan.planner import Plan
from kernel_kiln.platforms import DEVICE_LANGUAGES
from kernel_kiln.project.files import list_headers
from kernel_kiln.project.model import LANGUAGES
from kernel_kiln.settings import COMPILER_VARIABLES, Settings
from kernel_kiln.toolchain.torch import TORCH_FOLDERS
from kernel_kiln.util import resources, storage

if TYPE_CHECKING:
    from kernel_kiln.compile.cmake.added_steps import AddedSteps


def make_context(
    folder: CMakeFolder,
    plan: Plan,
    toolchain: Toolchain,
    settings: Settings,
    added: "AddedSteps | None",
) -> Context:
    root, device, hosts = folder.root, toolchain.device, toolchain.host_compilers
    variables = {name: settings.variables.get(name, "") for name in COMPILER_VARIABLES}
    unreported = [root / path for path in plan.unreported_inputs]
    flags = {*settings.variables.values(), *(flag for unit in plan.units for flag in unit.flags)}
    if added:
        unreported += [folder.path / path for path in added.graph["compile_inputs"]]
        flags.add((folder.path / "build.ninja").read_text(errors="replace"))
    machine = None
    if any("=native" in flag for flag in flags):
        machine = [_processor(), device.local_archs if device else []]
    tools = [__version__, toolchain.identity, variables, machine]
    # Debug information holds the folders that it was compiled in.
    place = None if settings.profile == "optimised" else [str(root), str(folder.path)]
    switches = [settings.trim, settings.precompile, settings.split_nvcc]

    compilers = dict.fromkeys(LANGUAGES, Compiler(is_nvcc=False, is_gcc=toolchain.cxx.is_gcc))
    if device:
        for suffix in DEVICE_LANGUAGES:
            compilers[suffix] = Compiler(is_nvcc=device.is_nvcc, is_gcc=device.host.is_gcc)
    system = [plan.framework.root, *plan.framework.include, *toolchain.device_include]
    system += [resources.CMAKE, resources.PACKAGE]
    system += [Path(folder) for host in hosts for folder in host.system_include]
    torch = None if toolchain.tvm_ffi else toolchain.torch
    return Context(
        root=str(root),
        backend=toolchain.backend.name,
        key=storage.fingerprint([tools, place, [*map(folder.digests.of, unreported)], switches]),
        toolchain=storage.fingerprint(tools),
        variables=variables,
        headers=list_headers(root, plan.search_folders),
        system_folders=_both_spellings(system),
        compiler_folders=[folder for host in hosts for folder in host.searched],
        compilers=compilers,
        torch_include=str(torch.include) if torch else "",
        trim=settings.trim,
        precompile=settings.precompile and all(host.is_gcc for host in hosts),
        split_nvcc=settings.split_nvcc and settings.nvcc_threads == 1,
        jobs=plan.jobs,
        memory=None,
        cache=str(toolchain.cache) if toolchain.cache else None,
        show_commands=settings.show_commands,
    )


def _both_spellings(folders: list[Path]) -> list[str]:
    """A compiler may name a header by the path that it searched, or by the real one."""
    # Some installations link each of Torch's folders, and not the one that holds them.
    inner = [folder / name for folder in folders for name in TORCH_FOLDERS]
    folders = [*folders, *filter(Path.is_symlink, inner)]
    spellings = [os.path.normpath(folder) for folder in folders]
    return list(dict.fromkeys([*spellings, *map(os.path.realpath, folders)]))


def _processor() -> list[str]:
    """What `-march=native` means here: another node of a cluster may share the build folder."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", first, re.MULTILINE)
