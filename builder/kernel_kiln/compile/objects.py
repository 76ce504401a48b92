"""Bring a kernel's objects up to date."""

import os
import re
import shlex
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_kiln import __version__
from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.compile.cmake.additions import objects_target
from kernel_kiln.compile.cmake.data import first_order
from kernel_kiln.compile.cmake.folder import CMakeFolder
from kernel_kiln.compile.records import Context, Record, Records
from kernel_kiln.plan.planner import Plan
from kernel_kiln.project.files import list_headers
from kernel_kiln.project.model import Project
from kernel_kiln.settings import COMPILER_VARIABLES, Settings
from kernel_kiln.toolchain.torch import TORCH_FOLDERS
from kernel_kiln.util import resources, storage
from kernel_kiln.util.capacity import available_memory
from kernel_kiln.util.console import say
from kernel_kiln.util.diagnostics import KilnError

if TYPE_CHECKING:
    from kernel_kiln.compile.cmake.added_steps import AddedSteps

_ATTEMPTS = 3
HOOK = [resources.interpreter(), "-I", "-S", str(resources.PACKAGE / "cmake_hook.py")]


class Objects:
    def __init__(
        self,
        project: Project,
        folder: CMakeFolder,
        plan: Plan,
        toolchain: Toolchain,
        settings: Settings,
    ) -> None:
        self.project = project
        self.folder = folder
        self.plan = plan
        self.toolchain = toolchain
        self.settings = settings
        self._graph_store = folder.state / "compiled-graph.json"

    @cached_property
    def added(self) -> "AddedSteps | None":
        """The commands that CMakeLists.txt adds. With Make, `configure` has refused any."""
        if not (self.folder.is_extended and (self.folder.path / "build.ninja").is_file()):
            return None
        from kernel_kiln.compile.cmake.added_steps import AddedSteps

        return AddedSteps(self.folder, self.toolchain.backend)

    def build(self) -> tuple[Records, list[Record]]:
        """Return the record of each source, in the plan's order."""
        if self.added:
            records = Records(self.folder.path, self._context(), self.folder.digests)
            self.added.update(records, partial(self._run, activity="a command of CMakeLists.txt"))
        for attempt in range(_ATTEMPTS + 1):
            records = Records(self.folder.path, self._context(), self.folder.digests)
            current = {unit.source: records.current(unit.source) for unit in self.plan.units}
            fresh = [record for record in current.values() if record]
            has_same_commands = storage.load(self._graph_store) == self.folder.graph()
            if len(fresh) == len(current) and has_same_commands:
                return records, fresh
            if attempt == _ATTEMPTS:
                break
            if attempt:
                say("a source changed while it was being compiled; compiling it again")
            self._order(records, [source for source, record in current.items() if not record])
            self._compile(records, fresh, has_same_commands)
        raise KilnError("the sources keep changing during the build; build again when they rest")

    def make(self, target: str, activity: str) -> None:
        """Build one of Kiln's own targets."""
        manifest = ["-f", str(self.added.own_manifest)] if self.added else []
        self._run([*manifest, target], activity)

    def _run(self, arguments: list[str], activity: str) -> None:
        from kernel_kiln.compile.progress import run_build_tool

        folder = self.folder
        command = [*folder.cache_entries("CMAKE_MAKE_PROGRAM"), f"-j{self.plan.jobs}", *arguments]
        if self.settings.show_commands:
            say(shlex.join(command))
        failure = run_build_tool(command, folder.path, folder.environment(self.settings))
        if failure is not None:
            from kernel_kiln.compile.hints import hints

            for hint in hints(failure, self.project, self.toolchain):
                say(f"hint: {hint}")
            raise KilnError(f"{activity} failed; the errors are above")

    def files_of(self, target: str) -> list[Path]:
        return list((self.folder.path / "CMakeFiles" / f"{target}.dir").rglob("*.o"))

    def prepare_launchers(self, records: Records) -> None:
        from kernel_kiln.compile.launcher.cache import CACHE_FAILED, MISS_SCRIPT

        state = self.folder.state
        memory = self.settings.max_memory
        if memory is None and self.settings.fits_free_memory:
            memory = available_memory()
        storage.save(state / "context.json", {**records.context, "memory": memory})
        (state / CACHE_FAILED).unlink(missing_ok=True)
        on_miss = shlex.join([*HOOK, "cache-miss", str(self.folder.path)])
        storage.write_if_changed(state / MISS_SCRIPT, f"#!/bin/sh\nexec {on_miss}\n")
        (state / MISS_SCRIPT).chmod(0o755)
        self.folder.digests.save()

    def _compile(self, records: Records, fresh: list[Record], has_same_commands: bool) -> None:
        from kernel_kiln.compile.housekeeping import trim_caches

        if not has_same_commands:
            self._graph_store.unlink(missing_ok=True)
        # Dates cannot be trusted, so make the build tool ask the launcher about each doubt.
        target = objects_target(self.toolchain.backend)
        kept = {self.folder.path / record["object"] for record in fresh}
        for path in self.files_of(target):
            if path not in kept:
                path.unlink()
            elif not has_same_commands:
                os.utime(path, ns=(1, 1))
        self.prepare_launchers(records)
        self.make(target, "compiling")
        storage.save(self._graph_store, self.folder.graph())
        trim_caches(self.folder.state, self.settings.cache_size)

    def _order(self, records: Records, stale: list[str]) -> None:
        """Start the longest first. The build tool goes by the order of CMake's sources."""
        if len(stale) <= self.plan.jobs:
            return
        from kernel_kiln.compile.launcher.job import expected_cost

        seconds = [expected_cost(records, unit.source)["seconds"] for unit in self.plan.units]
        order = sorted(range(len(seconds)), key=lambda index: -seconds[index])
        self.folder.set_order(
            [] if order == first_order(self.plan) else order, self.toolchain, self.settings
        )

    def _context(self) -> Context:
        root, toolchain, settings = self.folder.root, self.toolchain, self.settings
        variables = {name: settings.variables.get(name, "") for name in COMPILER_VARIABLES}
        # Debug information holds the folders that it was compiled in.
        place = None if settings.profile == "optimised" else [str(root), str(self.folder.path)]
        unreported = [self.folder.digests.of(root / path) for path in self.plan.unreported_inputs]
        flags = {*settings.variables.values(), *(f for u in self.plan.units for f in u.flags)}
        if self.added:
            unreported += [
                self.folder.digests.of(self.folder.path / path)
                for path in self.added.graph["compile_inputs"]
            ]
            flags.add((self.folder.path / "build.ninja").read_text(errors="replace"))
        machine = [_processor(), toolchain.gpus] if any("=native" in f for f in flags) else None
        tools = [__version__, toolchain.identity, variables, machine]
        switches = [settings.trim, settings.precompile, settings.split_nvcc]
        key = [tools, place, unreported, switches]
        kind = self.plan.framework
        system = [kind.root, *kind.include, resources.CMAKE]
        system += toolchain.cuda.include if toolchain.cuda else ()
        hosts = [toolchain.cxx, *([toolchain.cuda.host] if toolchain.cuda else [])]
        system += (Path(folder) for host in hosts for folder in host.system_include)
        return Context(
            root=str(root),
            backend=toolchain.backend,
            key=storage.fingerprint(key),
            toolchain=storage.fingerprint(tools),
            variables=variables,
            headers=list_headers(root, self.plan.search_folders),
            system_folders=_both_spellings(system),
            compiler_folders=[folder for host in hosts for folder in host.searched],
            is_gcc={"CXX": hosts[0].is_gcc, "CUDA": hosts[-1].is_gcc},
            torch_include=str(toolchain.torch.include)
            if toolchain.torch and not toolchain.tvm_ffi
            else "",
            trim=settings.trim,
            precompile=settings.precompile and all(host.is_gcc for host in hosts),
            split_nvcc=settings.split_nvcc and settings.nvcc_threads == 1,
            jobs=self.plan.jobs,
            memory=None,
            cache=str(toolchain.cache) if toolchain.cache else None,
            show_commands=settings.show_commands,
        )


def _both_spellings(folders: list[Path]) -> list[str]:
    """A compiler may name a header by the path that it searched, or by the real one."""
    # Some installations link each of Torch's folders, and not the one that holds them.
    folders = [
        *folders,
        *(
            folder / name
            for folder in folders
            for name in TORCH_FOLDERS
            if (folder / name).is_symlink()
        ),
    ]
    spellings = [os.path.normpath(folder) for folder in folders]
    return list(dict.fromkeys([*spellings, *map(os.path.realpath, folders)]))


def _processor() -> list[str]:
    """What `-march=native` means here: another node of a cluster may share the build folder."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", first, re.MULTILINE)
