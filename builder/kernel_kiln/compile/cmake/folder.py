"""One CMake build folder: configure it when needed, and run its build tool."""

import os
import re
import shutil
import signal
from pathlib import Path

from kernel_kiln import __version__
from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.compile.cmake import additions
from kernel_kiln.compile.cmake.data import check_path, plan_data
from kernel_kiln.compile.cmake.detection import Detection
from kernel_kiln.compile.cmake.ownership import is_our_link, refuse_links_in, require_usable
from kernel_kiln.compile.records import clock_beside
from kernel_kiln.plan.planner import Plan
from kernel_kiln.settings import (
    CMAKE_VARIABLES,
    COMPILER_VARIABLES,
    ONE_BUILD_VARIABLES,
    VARIABLES,
    Settings,
)
from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.util import BuildState, Digests, KilnError, process, resources, say, storage
from kernel_kiln.util.state import FORMAT, STATE_FOLDER

_ATTEMPTS = 3
CMAKE_MARK = "kiln_add_kernel()"


class CMakeFolder:
    """One CMake build folder, and Kiln's state in it."""

    def __init__(
        self, root: Path, path: Path, *, started_by_cmake: bool = False, force: bool = False
    ) -> None:
        for checked in (root, path):
            check_path(checked)
        # Whoever ran `cmake -B` chose that folder.
        if not (started_by_cmake or force):
            require_usable(path, root)
        refuse_links_in(path)
        self.root = root
        self.path = path
        self.state = BuildState(path)
        self._started_by_cmake = started_by_cmake
        if storage.load(self.state.format) != FORMAT:
            # The folder itself stays: after an interruption, it shows that the rest is Kiln's.
            for entry in list(self.state.path.glob("*")):
                storage.discard(entry)
            storage.save(self.state.format, FORMAT)
            if not (started_by_cmake or (path / ".gitignore").exists()):
                storage.write_if_changed(path / ".gitignore", "*\n")
        self.digests = Digests(self.state.digests)
        # The digest of each script that CMake read, once `configure` has run.
        self.scripts: dict[str, str | None] = {}
        self.is_extended = False
        self._has_run_cmake = False

    def probes(self, settings: Settings) -> Probes:
        return Probes(self.state, self.digests, settings.variables)

    def write_data(self, data: str, settings: Settings) -> None:
        """Leave what Kiln.cmake reads, and the settings that `local_install` will use."""
        if storage.write_if_changed(self.state.plan, data):
            storage.write_if_changed(self.state.order, "")
        lasting = {k: v for k, v in settings.variables.items() if k not in ONE_BUILD_VARIABLES}
        storage.save(self.state.settings, lasting)
        module = (resources.CMAKE / "module.cpp").read_text()
        storage.write_if_changed(self.state.module_source, module)
        if not self.state.stamp.exists():
            self.state.stamp.touch()

    def added_sources(self) -> list[str]:
        """The sources that CMakeLists.txt added to those of build.toml, when CMake last ran."""
        return storage.load(self.state.added_sources) or []

    def set_order(self, units: list[int], toolchain: Toolchain, settings: Settings) -> None:
        """Override the plan's order, if any is given."""
        data = f"set(KILN_UNITS {' '.join(map(str, units))})\n" if units else ""
        if storage.write_if_changed(self.state.order, data):
            self._run_cmake([str(toolchain.cmake), str(self.path)], settings)

    def configure(self, plan: Plan, toolchain: Toolchain, settings: Settings) -> None:
        """Run CMake, unless nothing that it read has changed."""
        lists = self.root / "CMakeLists.txt"
        if not lists.is_file() or CMAKE_MARK not in lists.read_text(errors="replace"):
            problem = f"{lists} is missing or not Kiln's; run `kiln create-pyproject`"
            raise KilnError(problem, "no-cmake-lists")
        data = plan_data(plan, toolchain, settings)
        self.write_data(data, settings)
        done = storage.load(self.state.configured) or {}
        self.scripts = self.digests.of_all(done.get("scripts", ()), self.root)
        cached = self._fixed_by_cache(toolchain, settings)
        cached += [[each.path, *each.options] for each in plan.libraries.subprojects]
        wanted = {"cached": cached, "plan": storage.fingerprint(data), "scripts": self.scripts}
        is_generated = any((self.path / name).is_file() for name in ("build.ninja", "Makefile"))
        self.is_extended = done.pop("is_extended", False)
        is_volatile = done.pop("is_volatile", False) and not self._has_run_cmake
        is_current = done == wanted and is_generated and (self.path / "CMakeCache.txt").is_file()
        if is_current and not is_volatile:
            return

        command = [str(toolchain.cmake), "-S", str(self.root), "-B", str(self.path)]
        if not self._started_by_cmake:
            if toolchain.ninja is None:
                raise KilnError(f"there is no ninja; run `{pip_install('ninja')}`", "build-tools")
            # The cache would keep an option's old default, and a file that is no longer generated.
            changed = [path for path in self.scripts if self.scripts[path] != done["scripts"][path]]
            if done.get("cached") != cached or changed:
                self._forget_cache()
                self._remove_generated(with_downloads=any(map(additions.is_archive, changed)))
            command += ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={toolchain.ninja}"]
            if (machine := toolchain.cxx.machine) != os.uname().machine:
                command += ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={machine}"]
        command += [f"-DPython_EXECUTABLE={resources.interpreter()}", "--log-level=WARNING"]
        self.state.configured.unlink(missing_ok=True)
        if not (is_current or self._has_run_cmake):
            say(f"configuring {self.path.name}")
        detection = self._detection(plan, toolchain, settings)
        if detection:
            detection.restore()
        found = self._generate([*command, *settings.cmake_args], plan, toolchain, settings)
        if detection and not found["is_extended"]:
            detection.keep()
        self._has_run_cmake, self.is_extended = True, found["is_extended"]
        if self.is_extended:
            self.state.was_extended.touch()
        storage.save(self.state.added_sources, found["sources"])
        facts = {"is_extended": found["is_extended"], "is_volatile": found["is_volatile"]}
        storage.save(self.state.configured, {**wanted, "scripts": self.scripts, **facts})
        if not settings.focus:
            self._link_compile_commands()

    def _fixed_by_cache(self, toolchain: Toolchain, settings: Settings) -> list[object]:
        """CMake keeps all of these in its cache, and cannot change them afterwards."""
        compilers = _compilers(toolchain)
        return [
            [str(p) for p in (self.root, self.path, toolchain.cmake, toolchain.ninja, *compilers)],
            toolchain.identity,
            [[word, self.digests.of(self.root / word)] for word in settings.cmake_args],
            [settings.variables.get(name) for name in CMAKE_VARIABLES],
        ]

    def _detection(self, plan: Plan, toolchain: Toolchain, settings: Settings) -> Detection | None:
        """Only for a new folder, in which nothing of the user's can steer CMake."""
        template = resources.TEMPLATES / "pyproject/CMakeLists.txt"
        if (
            self._started_by_cmake
            or (self.path / "CMakeCache.txt").exists()
            or settings.cmake_args
            or plan.libraries.subprojects
            or "CMAKE_TOOLCHAIN_FILE" in settings.variables
            or self.digests.of(self.root / template.name) != self.digests.of(template)
        ):
            return None
        programs = [toolchain.cmake, *_compilers(toolchain), resources.CMAKE / "Kiln.cmake"]
        names = (*CMAKE_VARIABLES, *COMPILER_VARIABLES, "PATH")
        key = [
            [[str(path), self.digests.of(path)] for path in programs],
            [__version__, toolchain.identity, bool(plan.archs)],
            [settings.variables.get(name) for name in names],
        ]
        return Detection(self.path, key)

    def environment(self, settings: Settings) -> dict[str, str]:
        # A Make that runs `local_install` must not lend its flags to the Make inside.
        dropped = {*VARIABLES, "MAKEFLAGS", "MAKELEVEL", "MFLAGS"}
        inherited = {name: value for name, value in os.environ.items() if name not in dropped}
        # The compiler may be ccache under another name. Only Kiln's launcher checks its hits.
        ours = {"KILN_CMAKE_FOLDER": str(resources.CMAKE), "CCACHE_DISABLE": "1"}
        return {**inherited, **settings.variables, **ours}

    def cache_entries(self, pattern: str) -> list[str]:
        text = (self.path / "CMakeCache.txt").read_text(errors="surrogateescape")
        return re.findall(rf"^{pattern}:\w+=(.*)", text, re.MULTILINE)

    def graph(self) -> list[str | None]:
        """What the build tool's commands come from. If it is unchanged, so are they."""
        names = ("CMakeCache.txt", "compile_commands.json", self.state.configured)
        return [self.digests.of(self.path / name) for name in names]

    def _generate(
        self, command: list[str], plan: Plan, toolchain: Toolchain, settings: Settings
    ) -> additions.Additions:
        """Run CMake, and again if a script was saved meanwhile."""
        additions.request(self.path)
        listed = [unit.source for unit in plan.units if not unit.is_added]
        mark = self.state.configure_mark
        for _ in range(_ATTEMPTS):
            before = self.scripts
            storage.write_atomically(mark, b"")
            self._run_cmake(command, settings)
            found = additions.read_additions(self.root, self.path, toolchain.backend.name, listed)
            self.scripts = self.digests.of_all(found["scripts"], self.root)
            start, end = mark.stat().st_ctime_ns, clock_beside(mark)
            # A script may write one that it then reads, so only another content counts.
            saved = [
                path
                for path, digest in self.scripts.items()
                if digest != before.get(path)
                and not (self.root / path).is_relative_to(self.path)
                and start < (self.root / path).stat().st_ctime_ns <= end
            ]
            if not saved:
                return found
        problem = f"{saved[0]} changes each time that CMake reads it"
        raise KilnError(f"{problem}; keep its content the same", "files-changed")

    def _forget_cache(self) -> None:
        """Start CMake afresh, but keep the objects: their records say whether they still hold."""
        for name in ("CMakeCache.txt", "Makefile", "build.ninja"):
            (self.path / name).unlink(missing_ok=True)
        for detected in self.path.glob("CMakeFiles/[0-9]*"):
            shutil.rmtree(detected)

    def _remove_generated(self, *, with_downloads: bool) -> None:
        """Remove what CMakeLists.txt had made here. Objects stay, since they have records."""
        if not self.state.was_extended.exists():
            return
        kept = {STATE_FOLDER, "CMakeFiles", *([] if with_downloads else ["_deps"])}
        for parent, folders, names in os.walk(self.path):
            # A build folder may hold another, for the CPU variant.
            folders[:] = [
                name
                for name in folders
                if name not in kept and not Path(parent, name, STATE_FOLDER).is_dir()
            ]
            for name in names:
                if not name.startswith("."):
                    Path(parent, name).unlink()
        if with_downloads:
            storage.discard(self.path / "_deps")

    def _run_cmake(self, command: list[str], settings: Settings) -> None:
        cmake = process.run(
            command,
            timeout=None,
            output="shown",
            cwd=self.root,
            env=self.environment(settings),
            # CMake's warnings and errors go to standard error; the rest is chatter.
            stdout=None if settings.show_commands else process.DEVNULL,
            # If Kiln is killed, CMake must not go on writing in the next build's folder.
            on_parent_death=signal.SIGKILL,
        )
        if cmake.status != 0:
            problem = f"CMake could not configure {self.path}; its reason is above"
            raise KilnError(problem, "cmake-failed")

    def _link_compile_commands(self) -> None:
        """Editors look for compile_commands.json in the project's folder."""
        link = self.root / "compile_commands.json"
        is_default = self.path.parent == self.root and not self._started_by_cmake
        if is_default and (is_our_link(link) or not os.path.lexists(link)):
            link.unlink(missing_ok=True)
            link.symlink_to(f"{self.path.name}/{link.name}")


def _compilers(toolchain: Toolchain) -> list[Path]:
    compilers = [host.path for host in toolchain.host_compilers]
    return [*compilers, toolchain.device.path] if toolchain.device else compilers
