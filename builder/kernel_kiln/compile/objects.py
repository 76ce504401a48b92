"""Bring a kernel's objects up to date."""

import os
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_kiln import __version__
from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.compile import caches
from kernel_kiln.compile.cmake.additions import objects_target
from kernel_kiln.compile.cmake.data import first_order
from kernel_kiln.compile.cmake.folder import CMakeFolder
from kernel_kiln.compile.guesses import guess_seconds
from kernel_kiln.compile.launcher.slots import POOL_VARIABLE, jobs_without_launchers
from kernel_kiln.compile.progress import Progress, run_build_tool
from kernel_kiln.compile.records import (
    Compiler,
    Context,
    Record,
    Records,
    hashed_command,
    split_command,
)
from kernel_kiln.compile.reports import expected_cost
from kernel_kiln.cxx.flags import split_words
from kernel_kiln.plan.planner import Plan, Unit
from kernel_kiln.platforms import DEVICE_LANGUAGES
from kernel_kiln.project.files import list_headers
from kernel_kiln.project.model import COMPILED_SUFFIXES, Project
from kernel_kiln.settings import COMPILER_VARIABLES, Settings
from kernel_kiln.toolchain.torch import TORCH_FOLDERS
from kernel_kiln.util import KilnError, UnitFile, resources, say, storage
from kernel_kiln.util.capacity import available_memory

if TYPE_CHECKING:
    from kernel_kiln.compile.cmake.added_steps import AddedSteps

_ATTEMPTS = 3
HOOK = [resources.interpreter(), "-I", "-S", str(resources.PACKAGE / "cmake_hook.py")]
INPUTS_CHANGING = "files kept changing during the build; save your edits, then build again"


@dataclass
class Objects:
    """The objects of one plan in one build folder, and the build tool that makes them."""

    project: Project
    folder: CMakeFolder
    plan: Plan
    toolchain: Toolchain
    settings: Settings

    @property
    def backend(self) -> str:
        return self.toolchain.backend.name

    @cached_property
    def added(self) -> "AddedSteps | None":
        """The commands that CMakeLists.txt adds. With Make, `configure` has refused any."""
        if not (self.folder.is_extended and (self.folder.path / "build.ninja").is_file()):
            return None
        from kernel_kiln.compile.cmake.added_steps import AddedSteps

        return AddedSteps(self.folder, self.backend)

    def build(self) -> tuple[Records, list[Record]]:
        """Return the record of each source, in the plan's order."""
        if self.added:
            run = partial(self._run, activity="running the commands of CMakeLists.txt")
            self.added.update(self._records(), run)
        for attempt in range(_ATTEMPTS + 1):
            records = self._records()
            current = {unit.source: records.current(unit.source) for unit in self.plan.units}
            fresh = [record for record in current.values() if record]
            stale = [source for source, record in current.items() if not record]
            has_same_commands = bool(self._compiled_graph().recall())
            if not stale and has_same_commands:
                return records, fresh
            if attempt == _ATTEMPTS:
                break
            if attempt:
                say("a source changed while it was being compiled; compiling it again")
            self._start_longest_first(records, stale)
            self._compile(records, fresh, stale, has_same_commands)
        raise KilnError(INPUTS_CHANGING, "files-changed")

    def make(self, target: str, activity: str, sources: Collection[str] = ()) -> None:
        """Build one of Kiln's own targets, which is expected to compile `sources`."""
        manifest = ["-f", str(self.added.own_manifest)] if self.added else []
        self._run([*manifest, target], activity, sources)

    def files_of(self, target: str) -> list[Path]:
        return list((self.folder.path / "CMakeFiles" / f"{target}.dir").rglob("*.o"))

    def prepare_launchers(self, records: Records, queued: Collection[str] = ()) -> None:
        state = self.folder.state
        storage.discard(state.queue)
        state.queue.mkdir()
        for source in queued:
            records.queue_mark(source).touch()
        memory = self.settings.max_memory
        if memory is None and self.settings.fits_free_memory:
            memory = available_memory()
        storage.save(state.context, {**records.context, "memory": memory})
        state.cache_failed.unlink(missing_ok=True)
        on_miss = shlex.join([*HOOK, "cache-miss", str(self.folder.path)])
        storage.write_if_changed(state.cache_miss_script, f"#!/bin/sh\nexec {on_miss}\n")
        state.cache_miss_script.chmod(0o755)
        self.folder.digests.save()

    def _records(self) -> Records:
        return Records(self.folder.path, self._context(), self.folder.digests)

    def _context(self) -> Context:
        """Gather what all launchers of one build need to know."""
        folder, plan, toolchain, settings = self.folder, self.plan, self.toolchain, self.settings
        root, device, hosts = folder.root, toolchain.device, toolchain.host_compilers
        variables = {name: settings.variables.get(name, "") for name in COMPILER_VARIABLES}
        unreported = [root / path for path in plan.unreported_inputs]
        flags = {*settings.variables.values(), *(f for unit in plan.units for f in unit.flags)}
        if added := self.added:
            unreported += [folder.path / path for path in added.graph["compile_inputs"]]
            flags.add((folder.path / "build.ninja").read_text(errors="replace"))
        machine = None
        if any("=native" in flag for flag in flags):
            machine = [_processor(), device.local_archs if device else []]
        tools = [__version__, toolchain.identity, variables, machine]
        # Debug information holds the folders that it was compiled in.
        place = None if settings.profile == "optimised" else [str(root), str(folder.path)]
        digests = [folder.digests.of(path) for path in unreported]
        switches = [settings.trim, settings.precompile, settings.split_nvcc, settings.shards == 1]
        # A release takes no object that shards made.
        switches.append(bool(device) and settings.release)

        host = Compiler(is_nvcc=False, is_gcc=toolchain.cxx.is_gcc)
        compilers = dict.fromkeys(COMPILED_SUFFIXES, host)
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
            key=storage.fingerprint([tools, place, digests, switches]),
            toolchain=storage.fingerprint(tools),
            variables=variables,
            headers=list_headers(root, plan.search_folders),
            shared_sources=[unit.source for unit in plan.units if unit.source.startswith("../")],
            system_folders=_both_spellings(system),
            compiler_folders=[folder for host in hosts for folder in host.searched],
            compilers=compilers,
            torch_include=str(torch.include) if torch else "",
            trim=settings.trim,
            precompile=settings.precompile and all(host.is_gcc for host in hosts),
            split_nvcc=settings.split_nvcc and settings.nvcc_threads == 1,
            shards=settings.shards,
            release=settings.release,
            focus=settings.focus,
            head_starts=settings.head_starts,
            jobs=plan.jobs,
            memory=None,
            cache=str(toolchain.cache) if toolchain.cache else None,
            show_commands=settings.show_commands,
        )

    def _compiled_graph(self) -> storage.Memo[bool]:
        """Whether the launchers have checked every command of CMake's as it is now."""
        return storage.Memo(self.folder.state.compiled_graph, self.folder.graph())

    def _run(self, arguments: list[str], activity: str, sources: Collection[str] = ()) -> None:
        env, jobs = self.folder.environment(self.settings), self.plan.jobs
        if activity == "compiling":
            self._run_with(jobs, env, arguments, activity, sources)
            return
        # A launcher among these commands must not wait for the slots that are held for them.
        env.pop(POOL_VARIABLE, None)
        wanted = 1 if activity == "linking" else jobs
        with jobs_without_launchers(self.folder.state, jobs, wanted) as granted:
            self._run_with(granted, env, arguments, activity, sources)

    def _run_with(
        self,
        jobs: int,
        env: dict[str, str],
        arguments: list[str],
        activity: str,
        sources: Collection[str],
    ) -> None:
        folder = self.folder
        command = [*folder.cache_entries("CMAKE_MAKE_PROGRAM"), f"-j{jobs}", *arguments]
        if self.settings.show_commands:
            say(shlex.join(command))
        progress = Progress(folder.state, activity, sources)
        failure = run_build_tool(command, folder.path, env, progress)
        if failure is not None:
            from kernel_kiln.compile.hints import hints

            for hint in hints(failure, self.project, self.toolchain):
                say(f"hint: {hint}")
            problem = f"{activity} failed; the errors are above"
            raise KilnError(problem, "link-failed" if activity == "linking" else "compile-failed")

    def _compile(
        self, records: Records, fresh: list[Record], stale: list[str], has_same_commands: bool
    ) -> None:
        if not has_same_commands:
            self._compiled_graph().forget()
            stale = [*stale, *self._with_new_commands(records, fresh)]
        # The build tool goes by modification times, so make it start the launcher for each doubt.
        target = objects_target(self.backend)
        kept = {self.folder.path / record["object"] for record in fresh}
        for path in self.files_of(target):
            if path not in kept:
                path.unlink()
            elif not has_same_commands:
                os.utime(path, ns=(1, 1))
        self.prepare_launchers(records, stale)
        self.make(target, "compiling", stale)
        self._compiled_graph().remember(True)
        caches.trim_to(self.settings.cache_size, self.folder.state)

    def _with_new_commands(self, records: Records, fresh: list[Record]) -> list[str]:
        """For the count on the screen. The launchers decide by themselves."""
        wanted = {}
        for entry in storage.load(self.folder.path / "compile_commands.json") or ():
            # The shell's and the build tool's escapes for `$` come on top of each other.
            words = split_words(entry["command"].replace(r"\$$", "$"))
            if "-c" in words[:-1]:
                source, command, _ = split_command(words, records.context)
                wanted[source] = hashed_command(command)
        return [r["source"] for r in fresh if wanted.get(r["source"], r["command"]) != r["command"]]

    def _start_longest_first(self, records: Records, stale: list[str]) -> None:
        """The build tool goes by the order of CMake's sources."""
        jobs = self.plan.jobs
        if len(stale) <= jobs:
            return
        # If all GPU sources can start at once, their order does not matter.
        is_crowded = sum(u.is_device_code and u.source in stale for u in self.plan.units) > jobs

        def expected(unit: Unit) -> float:
            is_new = not records.unit_file(unit.source, UnitFile.COST).exists()
            if is_crowded and is_new and unit.is_device_code:
                return guess_seconds(self.folder.root, unit)
            return expected_cost(records, unit.source)["seconds"]

        seconds = list(map(expected, self.plan.units))
        order = sorted(range(len(seconds)), key=lambda index: -seconds[index])
        is_default = order == first_order(self.plan)
        self.folder.set_order([] if is_default else order, self.toolchain, self.settings)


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
