"""Bring a kernel's objects and library up to date, and name them by their content."""

import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from kernel_kiln import __version__, resources, storage
from kernel_kiln.compile.cmake_folder import CMakeFolder
from kernel_kiln.compile.ops_name import DEFERRED_FLAG, MACRO
from kernel_kiln.compile.plan import Plan
from kernel_kiln.compile.records import STATE_FOLDER, Context, Record, Records
from kernel_kiln.console import say
from kernel_kiln.errors import KilnError
from kernel_kiln.project.files import list_headers
from kernel_kiln.settings import COMPILER_VARIABLES, Settings
from kernel_kiln.toolchain.discover import Toolchain

_ATTEMPTS = 4
_LINK_SETTINGS = r"CMAKE_(?:MODULE_LINKER_FLAGS|CXX_FLAGS|CXX_STANDARD_LIBRARIES|LINKER_TYPE)\w*"
# Every link has these, and they come with the compiler.
_RUNTIME = re.compile(r"/(crt\w+\.o|lib(c_nonshared|gcc|pthread_nonshared|stdc\+\+_nonshared)\.a)$")


class Library:
    def __init__(
        self, folder: CMakeFolder, plan: Plan, toolchain: Toolchain, settings: Settings
    ) -> None:
        self.path = folder.path / f"kiln_{toolchain.backend}.so"
        self._folder = folder
        self._plan = plan
        self._toolchain = toolchain
        self._settings = settings
        self._graph_store = folder.state / "compiled-graph.json"
        self._link_store = folder.state / f"linked-{toolchain.backend}.json"

    def build(self, name_for: Callable[[str], str]) -> str:
        """Return the library's op name: `name_for` of a hash of all that shaped the library."""
        for _ in range(_ATTEMPTS):
            records, current = self._survey()
            if None in current.values() or storage.load(self._graph_store) != self._folder.graph():
                self._compile(records, current)
                records, current = self._survey()
            units = [record for record in current.values() if record]
            if len(units) < len(current):
                say("a source changed while it was being compiled; compiling it again")
                continue
            shape = self._shape(units)
            name = name_for(shape)
            if self._is_linked(name):
                return name
            # Only linking shows which static libraries the user's flags bring in.
            if self._link(name, records, units) and self._shape(units) == shape:
                return name
        raise KilnError("the sources keep changing during the build; build again when they rest")

    def _survey(self) -> tuple[Records, dict[str, Record | None]]:
        records = Records(self._folder.path, self._context(), self._folder.digests)
        return records, {unit.source: records.current(unit.source) for unit in self._plan.units}

    def _context(self) -> Context:
        root, toolchain, settings = self._folder.root, self._toolchain, self._settings
        variables = {k: v for k, v in settings.variables.items() if k in COMPILER_VARIABLES}
        # Debug information holds the folder that it was compiled in.
        place = None if settings.profile == "optimised" else str(root)
        unreported = [self._folder.digests.of(root / path) for path in self._plan.unreported_inputs]
        flags = [*settings.variables.values(), *(f for u in self._plan.units for f in u.flags)]
        machine = [_processor(), toolchain.gpus] if any("=native" in f for f in flags) else None
        key = [__version__, toolchain.identity, variables, place, unreported, machine]
        system = [toolchain.torch.root, toolchain.python_include]
        system += map(Path, toolchain.cxx.system_include)
        system += toolchain.cuda.include if toolchain.cuda else ()
        return Context(
            root=str(root),
            backend=toolchain.backend,
            key=storage.fingerprint(key),
            variables=variables,
            headers=list_headers(root, self._plan.search_folders),
            system_folders=[os.path.normpath(folder) for folder in system],
            cache=str(toolchain.cache) if toolchain.cache else None,
            show_commands=settings.show_commands,
        )

    def _compile(self, records: Records, current: dict[str, Record | None]) -> None:
        from kernel_kiln.compile.caches import CACHE_FAILED

        state = self._folder.state
        commands_may_differ = storage.load(self._graph_store) != self._folder.graph()
        if commands_may_differ:
            self._graph_store.unlink(missing_ok=True)
        # Dates cannot be trusted, so make the build tool ask the launcher about each doubt.
        fresh = {self._folder.path / record["object"] for record in current.values() if record}
        for path in self._objects_of(f"kiln_{self._toolchain.backend}_objects"):
            if path not in fresh:
                path.unlink()
            elif commands_may_differ:
                os.utime(path, ns=(1, 1))
        storage.save(state / "context.json", records.context)
        (state / CACHE_FAILED).unlink(missing_ok=True)
        self._folder.digests.save()
        self._make(f"kiln_{self._toolchain.backend}_objects", "compiling")
        storage.save(self._graph_store, self._folder.graph())

    def _shape(self, units: list[Record]) -> str:
        folder = self._folder
        scripts = [*folder.scripts.values()]
        scripts += [folder.digests.of(resources.CMAKE / n) for n in ("stamp.cpp.in", "exports.map")]
        flags = [flag.replace(f"{folder.root}/", "") for flag in self._plan.link_flags]
        flags += [*folder.cache_entries(_LINK_SETTINGS), *self._settings.cmake_args]
        archives = [folder.digests.of(folder.path / path) for path in self._archives()]
        shapes = [unit["shape"] for unit in units]
        return storage.fingerprint([shapes, flags, sorted(map(str, scripts)), archives])

    def _archives(self) -> list[str]:
        """The static libraries and foreign objects that went into the last link."""
        depfile = self._folder.state / f"link-{self._toolchain.backend}.d"
        if not depfile.is_file():
            return []
        # GNU ld escapes nothing, and ends with a bare rule for each input.
        inputs = re.findall(r"^(\S.*\.[ao]):$", os.fsdecode(depfile.read_bytes()), re.MULTILINE)
        ours = ("CMakeFiles/", f"{STATE_FOLDER}/")
        return sorted({p for p in inputs if not p.startswith(ours) and not _RUNTIME.search(p)})

    def _is_linked(self, name: str) -> bool:
        return bool(storage.load(self._link_store) == [name, self._folder.digests.of(self.path)])

    def _link(self, name: str, records: Records, units: list[Record]) -> bool:
        """Return False if a source changed meanwhile."""
        state = self._folder.state
        named = self._compile_with_name(name, records, [u for u in units if u["needs_real_name"]])
        if named is None:
            return False
        objects = [named.get(unit["source"], unit["object"]) for unit in units]
        depfile = f"-Wl,--dependency-file={STATE_FOLDER}/link-{self._toolchain.backend}.d"
        arguments = [*objects, *self._plan.link_flags]
        arguments += [depfile] if self._toolchain.cxx.linker_lists_inputs else []
        # gcc reads quotes in a response file as a shell does.
        storage.write_if_changed(state / "link.rsp", shlex.join(arguments))
        stamp = (resources.CMAKE / "stamp.cpp.in").read_text().replace("@NAME@", name)
        storage.write_atomically(state / "stamp.cpp", stamp.encode())
        for path in (self._link_store, self.path, *self._objects_of("kiln_library")):
            path.unlink(missing_ok=True)
        self._make("kiln_library", "linking")
        storage.save(self._link_store, [name, self._folder.digests.of(self.path)])
        return True

    def _compile_with_name(
        self, name: str, records: Records, units: list[Record]
    ) -> dict[str, str] | None:
        """Compile again the sources that spell out the op name, and return their objects."""
        if not units:
            return {}
        from concurrent.futures import ThreadPoolExecutor

        from kernel_kiln.compile.launcher import compile_unit

        def compile_named(unit: Record) -> Record | None:
            source = unit["source"]
            say(f"{source} uses {MACRO} outside Kiln's registration.h, so it needs the id")
            command = [f"-D{MACRO}={name}" if w == DEFERRED_FLAG else w for w in unit["command"]]
            output = str(records.path(source, "named.o").relative_to(records.folder))
            status, said = compile_unit(records, source, command, output, "named")
            sys.stderr.write(said)
            if status != 0:
                raise KilnError("compiling failed; the errors are above")
            record: Record | None = storage.load(records.path(source, "named"))
            return record if record and record["inputs"] == unit["inputs"] else None

        with ThreadPoolExecutor(self._plan.jobs) as pool:
            done = [record for record in pool.map(compile_named, units) if record]
        return {r["source"]: r["object"] for r in done} if len(done) == len(units) else None

    def _objects_of(self, target: str) -> list[Path]:
        return list((self._folder.path / "CMakeFiles" / f"{target}.dir").rglob("*.o"))

    def _make(self, target: str, activity: str) -> None:
        from kernel_kiln.compile.progress import run_build_tool

        folder = self._folder
        command = [*folder.cache_entries("CMAKE_MAKE_PROGRAM"), f"-j{self._plan.jobs}", target]
        if self._settings.show_commands:
            say(shlex.join(command))
        env = folder.environment(self._settings)
        if not run_build_tool(command, folder.path, env, folder.state / "units"):
            raise KilnError(f"{activity} failed; the errors are above")


def _processor() -> list[str]:
    """What `-march=native` means here: another node of a cluster may share the build folder."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", first, re.MULTILINE)
