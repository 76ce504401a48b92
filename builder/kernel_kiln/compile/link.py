"""Link a kernel's objects into a library that is named by its content."""

import os
import re
import shlex
from collections.abc import Callable

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.compile.class_names import class_name_definitions
from kernel_kiln.compile.cmake.additions import LIBRARY_TARGET
from kernel_kiln.compile.link_checks import (
    calls_cuda_libraries,
    mention_unwritten,
    refuse_executable_stack,
    refuse_misnamed_module,
    refuse_newer_runtime,
    refuse_undefined,
    refuse_unshipped,
)
from kernel_kiln.compile.objects import HOOK, Objects
from kernel_kiln.compile.records import Record, Records
from kernel_kiln.plan.ambient import write_inert_start_files
from kernel_kiln.plan.ops_name import name_flag
from kernel_kiln.util import resources, storage
from kernel_kiln.util.console import say
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.state import STATE_FOLDER

_ATTEMPTS = 4
_OWN_INPUTS = ("stamp.cpp.in", "module.cpp", "exports.map")
_LINK_SETTINGS = r"CMAKE_(?:MODULE_LINKER_FLAGS|CXX_FLAGS|CXX_STANDARD_LIBRARIES|LINKER_TYPE)\w*"
# A response file or a linker script.
_FILE_IN_FLAGS = re.compile(r"(?:^|[ ,])(?:@|-T[ ,]?|--?(?:[a-z]+-)?script[=,])([^ ,]+)")
# Every link has these, and they come with the compiler.
_RUNTIME = re.compile(
    r"""/(?: crt\w+\.o
           | lib(?:c_nonshared|gcc|pthread_nonshared|stdc\+\+_nonshared)\.a
           | lib(?:c|m|dl|rt|pthread|gcc_s|gomp|stdc\+\+)(?:-[\d.]+)?\.so
    )$""",
    re.VERBOSE,
)
# The framework's version is in the id already, and these take long to read.
_FRAMEWORK = re.compile(r"/lib(?:c10\w*|torch\w*|shm|tvm_ffi)\.so$")
_LINK_MARK = "link-started"


class Library:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._folder = objects.folder
        backend = objects.toolchain.backend
        self.path = self._folder.path / f"kiln_{backend}.so"
        self._store = self._folder.state / f"linked-{backend}.json"
        self._depfile = f"{STATE_FOLDER}/link-{backend}.d"

    def build(self, name_for: Callable[[str], str]) -> tuple[str, Records, list[Record]]:
        """Return the op name, which is `name_for` of a hash of all inputs, and their records."""
        for _ in range(_ATTEMPTS):
            records, units = self._objects.build()
            shape = self._shape(units)
            name = name_for(shape)
            is_linked = storage.load(self._store) == [name, self._folder.digests.of(self.path)]
            # Only linking shows which static libraries the user's flags bring in.
            if is_linked or (
                self._link(name, records, units) and self._holds(shape, records, units)
            ):
                if self._objects.settings.strict or not is_linked:
                    mention_unwritten(
                        self._objects, SharedLibrary(self.path), [unit["shape"] for unit in units]
                    )
                return name, records, units
        raise KilnError("the library's inputs keep changing; build again when they rest")

    def _holds(self, shape: str, records: Records, units: list[Record]) -> bool:
        """After a link, whether it read what the id says. If not, it must not be kept."""
        added = self._objects.added
        mark = self._folder.state / _LINK_MARK
        if added:
            added.note_link(records, mark)
        paths = [self._folder.path / path for path in self._files()]
        # What lies in the build folder is made by steps that have records of their own.
        foreign = [str(p) for p in paths if p.is_file() and not p.is_relative_to(self._folder.path)]
        holds = (
            self._shape(units) == shape
            and not records.edited_since(foreign, mark)
            and (added is None or added.are_current(records))
        )
        if not holds:
            self._store.unlink(missing_ok=True)
        return holds

    def _shape(self, units: list[Record]) -> str:
        folder = self._folder
        scripts = [*folder.scripts.values()]
        scripts += [folder.digests.of(resources.CMAKE / name) for name in _OWN_INPUTS]
        flags = [flag.replace(f"{folder.root}/", "") for flag in self._objects.plan.link_flags]
        own = folder.cache_entries(_LINK_SETTINGS)
        flags += [*own, *self._objects.settings.cmake_args]
        if added := self._objects.added:
            flags.append(added.graph["link"]["command"].replace(f"{folder.root}/", ""))
        contents = [folder.digests.of(folder.path / path) for path in self._files()]
        shapes = [unit["shape"] for unit in units]
        return storage.fingerprint([shapes, flags, sorted(map(str, scripts)), contents])

    def _files(self) -> list[str]:
        """What the last link read, beside Kiln's objects and the toolchain."""
        added = self._objects.added
        flags = self._folder.cache_entries(_LINK_SETTINGS)
        flags += [added.graph["link"]["command"]] if added else []
        files = {
            *self._linker_inputs(r"\.(?:a|o|so|ld|lds)"),
            *_FILE_IN_FLAGS.findall(" ".join(flags)),
        }
        ours = ("CMakeFiles/", f"{STATE_FOLDER}/")
        files = {path for path in files if not path.startswith(ours)}
        files.update(added.link_inputs() if added else ())
        return sorted(
            path for path in files if not _RUNTIME.search(path) and not _FRAMEWORK.search(path)
        )

    def _linker_inputs(self, suffix: str) -> list[str]:
        depfile = self._folder.path / self._depfile
        text = os.fsdecode(depfile.read_bytes()) if depfile.is_file() else ""
        # GNU ld escapes nothing, and ends with a bare rule for each input.
        return re.findall(rf"^(\S.*{suffix}):$", text, re.MULTILINE)

    def _link(self, name: str, records: Records, units: list[Record]) -> bool:
        """Return False if a source changed meanwhile."""
        state = self._folder.state
        named = self._compile_with_name(name, records, [u for u in units if u["needs_real_name"]])
        if named is None:
            return False
        arguments = [named.get(unit["source"], unit["object"]) for unit in units]
        arguments += self._objects.plan.link_flags
        if self._objects.toolchain.cxx.linker_lists_inputs:
            arguments.append(f"-Wl,--dependency-file={self._depfile}")
        # gcc reads quotes in a response file as a shell does.
        storage.write_if_changed(state / "link.rsp", shlex.join(arguments))
        stamp = (resources.CMAKE / "stamp.cpp.in").read_text().replace("@NAME@", name)
        objects = [unit["object"] for unit in units]
        objects += [path for path in self._files() if path.endswith((".a", ".o"))]
        stamp += class_name_definitions((self._folder.path / path for path in objects), name)
        write_inert_start_files(self._folder.path)
        storage.write_atomically(state / _LINK_MARK, b"")
        storage.write_atomically(state / "stamp.cpp", stamp.encode())
        # The module's object outlasts a new id, but not a new toolchain or new flags.
        module_store = state / "module.json"
        setting = [records.context["key"], self._folder.graph()]
        is_same = storage.load(module_store) == setting
        built = [p for p in self._objects.files_of(LIBRARY_TARGET) if p.parent.name == STATE_FOLDER]
        stale = [path for path in built if path.name != "module.cpp.o" or not is_same]
        for path in (self._store, self.path, module_store, *stale):
            path.unlink(missing_ok=True)
        self._objects.make(LIBRARY_TARGET, "linking")
        provider = self._objects.plan.framework.cuda_provider
        if provider and calls_cuda_libraries(SharedLibrary(self.path), provider):
            arguments += ["-Wl,--no-as-needed", str(provider)]
            storage.write_if_changed(state / "link.rsp", shlex.join(arguments))
            self.path.unlink()
            self._objects.make(LIBRARY_TARGET, "linking")
        storage.save(module_store, setting)
        shared = [self._folder.path / path for path in self._linker_inputs(r"\.so[.\d]*")]
        library = SharedLibrary(self.path)
        refuse_unshipped(self._objects, library, shared)
        refuse_undefined(self._objects, library, shared)
        refuse_executable_stack(library)
        refuse_newer_runtime(self._objects, library)
        refuse_misnamed_module(self._objects, library, name)
        storage.save(self._store, [name, self._folder.digests.of(self.path)])
        return True

    def _compile_with_name(
        self, name: str, records: Records, units: list[Record]
    ) -> dict[str, str] | None:
        """Compile again the sources that spell out the op name, and return their objects."""
        if not units:
            return {}
        import subprocess
        from concurrent.futures import ThreadPoolExecutor

        def compile_named(unit: Record) -> Record | None:
            source = unit["source"]
            say(f"{source} uses {macro} outside Kiln's registration.h, so it needs the id")
            deferred, real = name_flag(macro), name_flag(macro, name)
            command = [real if word == deferred else word for word in unit["command"]]
            output = records.path(source, "named.o").relative_to(records.folder)
            launch = [*HOOK, "compile", str(records.folder), *command, "-o", str(output)]
            if subprocess.run(launch, env=env, check=False).returncode != 0:
                raise KilnError("compiling failed; the errors are above")
            record: Record | None = storage.load(records.path(source, "named"))
            is_same = record and record["inputs"] == unit["inputs"]
            return record if is_same and not records.afresh().why_stale(record) else None

        macro = self._objects.plan.framework.name_macro
        env = self._folder.environment(self._objects.settings)
        self._objects.prepare_launchers(records)
        with ThreadPoolExecutor(self._objects.plan.jobs) as pool:
            done = [record for record in pool.map(compile_named, units) if record]
        return {r["source"]: r["object"] for r in done} if len(done) == len(units) else None
