"""Link a kernel's objects into a library that is named by its content."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.compile import link_checks
from kernel_kiln.compile.bundle import Bundle
from kernel_kiln.compile.class_names import class_name_definitions
from kernel_kiln.compile.cmake.additions import LIBRARY_TARGET
from kernel_kiln.compile.objects import HOOK, INPUTS_CHANGING, Objects
from kernel_kiln.compile.records import Record, Records
from kernel_kiln.compile.second_link import supplement
from kernel_kiln.plan.libraries import SHARED_LIBRARY
from kernel_kiln.plan.ops_name import name_flag
from kernel_kiln.util import STATE_FOLDER, KilnError, UnitFile, process, resources, say, storage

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
# Linked for -Ofast, -ffast-math and -mpc64, these set the floating-point mode of the whole process.
_MODE_SETTERS = ("crtfastmath.o", "crtprec32.o", "crtprec64.o", "crtprec80.o")
_EMPTY_ARCHIVE = "!<arch>\n"


class Linker:
    """Brings the library at `path` up to date, with its objects."""

    def __init__(self, objects: Objects, *, is_checked: bool = True) -> None:
        """The checks are for a kernel. An extension may count on what its process has loaded."""
        self._objects, self._is_checked = objects, is_checked
        self._folder, self._state = objects.folder, objects.folder.state
        self.path = self._folder.path / f"kiln_{objects.backend}.so"
        self._depfile = self._state.link_depfile(objects.backend)
        self.bundle = Bundle(objects)

    def build(self, id_for: Callable[[str], str]) -> tuple[str, Records, list[Record]]:
        """Return the id, which is `id_for` a hash of all inputs, and the objects' records."""
        for _ in range(_ATTEMPTS):
            records, units = self._objects.build()
            input_hash = self._input_hash(units)
            name = id_for(input_hash)
            # The digest of what was last linked under this id.
            linked = storage.Memo[str](self._state.linked(self._objects.backend), name)
            is_linked = self.path.is_file() and self._digest() == linked.recall()
            if not is_linked:
                linked.forget()
                has_linked = self._link(name, records, units)
                # Only linking shows which static libraries the user's flags bring in.
                if not (has_linked and self._did_read(input_hash, records, units)):
                    continue
                linked.remember(self._digest())
            if self._is_checked and (self._objects.settings.strict or not is_linked):
                hashes = [unit["input_hash"] for unit in units]
                link_checks.mention_unwritten(self._objects, SharedLibrary(self.path), hashes)
            return name, records, units
        raise KilnError(INPUTS_CHANGING, "files-changed")

    def own_inputs(self) -> dict[str, str | None]:
        """The digests of the libraries and other files that build.toml has the link read."""
        libraries, root = self._objects.plan.libraries, self._folder.root
        paths = [*libraries.files, *map(Path, self.bundle.originals())]
        names = [
            os.path.relpath(p, root) if p.parent in libraries.own_folders else p for p in paths
        ]
        return self._folder.digests.of_all(map(str, names), root)

    def _digest(self) -> str:
        outputs = [self.path, *self.bundle.copies()]
        return storage.fingerprint([[path.name, self._folder.digests.of(path)] for path in outputs])

    def _did_read(self, input_hash: str, records: Records, units: list[Record]) -> bool:
        """Whether the link read just the inputs that this hash, and so the id, stands for."""
        added, mark = self._objects.added, self._state.link_mark
        if added:
            added.note_link(records, mark)
        paths = [self._folder.path / path for path in self._files()]
        # What lies in the build folder is made by steps that have records of their own.
        foreign = [str(p) for p in paths if p.is_file() and not p.is_relative_to(self._folder.path)]
        return (
            self._input_hash(units) == input_hash
            and not records.edited_since(foreign, mark)
            and (added is None or added.are_current(records))
        )

    def _input_hash(self, units: list[Record]) -> str:
        folder = self._folder
        scripts = [*folder.scripts.values()]
        scripts += [folder.digests.of(resources.CMAKE / name) for name in _OWN_INPUTS]
        flags = [flag.replace(f"{folder.root}/", "") for flag in self._objects.plan.link_flags]
        flags += [*folder.cache_entries(_LINK_SETTINGS), *self._objects.settings.cmake_args]
        if added := self._objects.added:
            flags.append(added.graph["link"]["command"].replace(f"{folder.root}/", ""))
        contents = [folder.digests.of(folder.path / path) for path in self._files()]
        objects = [unit["input_hash"] for unit in units]
        if self._objects.settings.focus:
            from kernel_kiln.compile.focused_link import focus_key

            objects.append(focus_key(self._objects, units))
        return storage.fingerprint([objects, flags, sorted(map(str, scripts)), contents])

    def _files(self) -> list[str]:
        """What the last link read, beside Kiln's objects and the toolchain."""
        added = self._objects.added
        flags = self._folder.cache_entries(_LINK_SETTINGS)
        flags += [added.graph["link"]["command"]] if added else []
        files = set(self._linker_inputs(r"\.(?:a|o|so|ld|lds)"))
        files.update(_FILE_IN_FLAGS.findall(" ".join(flags)))
        ours = ("CMakeFiles/", f"{STATE_FOLDER}/")
        files = {path for path in files if not path.startswith(ours)}
        files.update(added.link_inputs() if added else ())
        files.update(os.path.normpath(self._folder.root / path) for path in self.own_inputs())
        return sorted(f for f in files if not (_RUNTIME.search(f) or _FRAMEWORK.search(f)))

    def _linker_inputs(self, suffix: str) -> list[str]:
        text = os.fsdecode(self._depfile.read_bytes()) if self._depfile.is_file() else ""
        # GNU ld escapes nothing, and ends with a bare rule for each input.
        return re.findall(rf"^(\S.*{suffix}):$", text, re.MULTILINE)

    def _link(self, name: str, records: Records, units: list[Record]) -> bool:
        """Return False if a source changed meanwhile."""
        named = self._compile_with_name(name, records, [u for u in units if u["needs_real_name"]])
        if named is None:
            return False
        linked = [named.get(unit["source"], unit) for unit in units]
        arguments, stamp = [record["object"] for record in linked], self._stamp(name, units)
        if self._objects.settings.focus:
            from kernel_kiln.compile.focused_link import link_focused

            more_arguments, more_text = link_focused(self._objects, linked)
            arguments, stamp = arguments + more_arguments, stamp + more_text
        flags = [*self._objects.plan.link_flags, self._disarm_mode_setters()]
        if self._objects.toolchain.cxx.linker_lists_inputs:
            depfile = self._depfile.relative_to(self._folder.path)
            flags.append(f"-Wl,--dependency-file={depfile}")
        storage.write_atomically(self._state.link_mark, b"")

        # The module's object outlasts a new id, but not a new toolchain or new flags.
        key = [records.context["key"], self._folder.graph()]
        module_is_built = storage.Memo[bool](self._state.module_built, key)
        if not module_is_built.recall():
            self._remove_own_object("module.cpp.o")
        module_is_built.forget()
        library = self._run_linker([*arguments, *flags], stamp)
        inputs = list(dict.fromkeys([*self._files(), *self._shared_inputs()]))
        if any(more := supplement(self._objects, library, linked, inputs)):
            arguments += [*more.objects, *flags, *more.flags]
            library = self._run_linker(arguments, stamp + more.definitions)
        module_is_built.remember(True)

        shared = [self._folder.path / path for path in self._shared_inputs()]
        self.bundle.update(library, shared)
        if self._is_checked:
            link_checks.check_headers(self._objects, linked)
            shared += self.bundle.copies()
            link_checks.check_library(self._objects, SharedLibrary(self.path), shared, name)
        return True

    def _shared_inputs(self) -> list[str]:
        """An old linker lists none, so those that are declared count too."""
        added, planned = self._objects.added, self._objects.plan.libraries.files
        declared = [*map(str, planned), *(added.graph["link"]["inputs"] if added else ())]
        return [*self._linker_inputs(r"\.so[.\d]*"), *filter(SHARED_LIBRARY.search, declared)]

    def _run_linker(self, arguments: list[str], stamp: str) -> SharedLibrary:
        storage.write_atomically(self._state.stamp, stamp.encode())
        self._remove_own_object("stamp.cpp.o")
        # gcc reads quotes in a response file as a shell does.
        storage.write_if_changed(self._state.link_arguments, shlex.join(arguments))
        self.path.unlink(missing_ok=True)
        self._objects.make(LIBRARY_TARGET, "linking")
        return SharedLibrary(self.path)

    def _remove_own_object(self, name: str) -> None:
        for path in self._objects.files_of(LIBRARY_TARGET):
            if (path.parent.name, path.name) == (STATE_FOLDER, name):
                path.unlink()

    def _stamp(self, name: str, units: list[Record]) -> str:
        """The one source that holds the id."""
        stamp = (resources.CMAKE / "stamp.cpp.in").read_text().replace("@NAME@", name)
        objects = [unit["object"] for unit in units]
        objects += [path for path in self._files() if path.endswith((".a", ".o"))]
        return stamp + class_name_definitions((self._folder.path / path for path in objects), name)

    def _disarm_mode_setters(self) -> str:
        """Return the flag with which the compiler finds empty files of those names first."""
        for name in _MODE_SETTERS:
            storage.write_if_changed(self._state.start_files / name, _EMPTY_ARCHIVE)
        return f"-B{self._state.start_files.relative_to(self._folder.path)}/"

    def _compile_with_name(
        self, name: str, records: Records, units: list[Record]
    ) -> dict[str, Record] | None:
        """Compile again the sources that spell out the op name, and return their records."""
        if not units:
            return {}
        from concurrent.futures import ThreadPoolExecutor

        def compile_named(unit: Record) -> Record | None:
            source = unit["source"]
            say(f"{source} uses {macro} outside Kiln's registration.h, so it needs the id")
            deferred, real = name_flag(macro), name_flag(macro, name)
            command = [real if word == deferred else word for word in unit["command"]]
            output = records.unit_file(source, UnitFile.NAMED_OBJECT).relative_to(records.folder)
            launch = [*HOOK, "compile", str(records.folder), *command, "-o", str(output)]
            if process.run(launch, timeout=None, output="shown", env=env).status != 0:
                raise KilnError("compiling failed; the errors are above", "compile-failed")
            record: Record | None = storage.load(records.unit_file(source, UnitFile.NAMED_RECORD))
            is_same = record and record["inputs"] == unit["inputs"]
            return record if is_same and not records.afresh().why_stale(record) else None

        macro = self._objects.plan.framework.name_macro
        env = self._folder.environment(self._objects.settings)
        self._objects.prepare_launchers(records)
        with ThreadPoolExecutor(self._objects.plan.jobs) as pool:
            done = [record for record in pool.map(compile_named, units) if record]
        return {r["source"]: r for r in done} if len(done) == len(units) else None
