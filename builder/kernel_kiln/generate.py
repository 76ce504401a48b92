"""Run the `[generate.<name>]` commands, and put what they write among the sources.

A command runs in a scratch copy of its declared inputs. So it fails if it reads another of the
project's files, rather than leaving an output that a later edit of that file would not renew.
"""

import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernel_kiln.project.generators import Generator
from kernel_kiln.project.model import Project
from kernel_kiln.project.patterns import is_pattern, matches
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import Digests, KilnError, UserCache, process, say, some_of, storage, warn

# Any other variable could change the outputs unseen.
_PASSED_ON = ("HOME", "LD_LIBRARY_PATH", "PATH", "PYTHONHOME", "PYTHONPATH", "TMPDIR")
_FIXED = {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1"}
# Digests, by path.
_Files = dict[str, str | None]


def generate_sources(project: Project) -> Project:
    """Return the project as it is with current outputs. Hold the project's lock."""
    if not project.generators:
        return project
    read: _Files = {}
    for generator in project.generators:
        read |= _Run(project, generator).update()
    return replace(read_project(project.root), generated_from=read)


class _Run:
    def __init__(self, project: Project, generator: Generator) -> None:
        self._project, self._root, self._generator = project, project.root, generator
        self._title = f"generate.{generator.name}"
        # Not in a build folder: all profiles share the outputs, and those outlast `kiln clean`.
        self._state = UserCache().generated / storage.fingerprint(str(project.root))[:16]
        self._record = self._state / f"{storage.fingerprint(generator.name)[:16]}.json"
        self._digests = Digests(self._record.with_suffix(".digests"))

    def update(self) -> _Files:
        """Return the inputs that the outputs now stand for."""
        last = storage.load(self._record) or {"key": None, "outputs": {}}
        inputs, written = self._inputs(), last["outputs"]
        read = self._digests.of_all(inputs, self._root)
        is_intact = self._digests.of_all(written, self._root) == written
        if last["key"] != self._key(read) or not is_intact:
            with tempfile.TemporaryDirectory(prefix="kiln-generate-") as scratch:
                folder = self._copy(inputs, Path(scratch))
                # Of the copies, which no save can change meanwhile.
                read = Digests(None).of_all(inputs, folder)
                written = self._run(folder, inputs)
                self._install(folder, written, last["outputs"])
            with suppress(OSError):
                storage.save(self._record, {"key": self._key(read), "outputs": written})
        self._digests.save()
        self._refuse_leftovers(written)
        return read

    def _inputs(self) -> list[str]:
        files = self._generator.input_files(self._root)
        for entry in self._generator.inputs:
            found = matches(self._root, entry) if is_pattern(self._root, entry) else None
            if not (found or (self._root / entry).exists()):
                problem = f"{self._title} reads {entry!r}, and there is no such file"
                raise KilnError(f"{problem}; fix or remove it", "missing-source")
        return files

    def _key(self, read: _Files) -> str:
        generator, program = self._generator, self._command()[0]
        tool = self._digests.of(self._root / (shutil.which(program) or program))
        return storage.fingerprint([generator.command, generator.outputs, sys.prefix, tool, read])

    def _command(self) -> list[str]:
        program, *arguments = self._generator.command
        return [sys.executable if program in ("python", "python3") else program, *arguments]

    def _copy(self, inputs: list[str], scratch: Path) -> Path:
        """Return the kernel's folder in the copy, which has room above it for shared inputs."""
        depth = max((Path(path).parts.count("..") for path in inputs), default=0)
        folder = scratch.joinpath(*self._root.parts[1:][-depth - 1 :])
        for output in self._generator.outputs:
            plain = [p for p in Path(output).parents if "*" not in str(p) and "?" not in str(p)]
            (folder / plain[0]).mkdir(parents=True, exist_ok=True)
        for path in inputs:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._root / path, folder / path)
        return folder

    def _run(self, folder: Path, inputs: list[str]) -> _Files:
        say(f"running {self._title}")
        env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | _FIXED
        status, output, _ = process.run(
            self._command(),
            timeout=None,
            output="merged",
            cwd=folder,
            env=env,
            on_parent_death=signal.SIGKILL,
        )
        if status != 0:
            sys.stderr.write(output.replace(f"{folder}/", ""))
            problem = f"{self._title} failed with status {status}; its output is above"
            fix = f"it sees only its `inputs` ({some_of(inputs) or 'none'})"
            raise KilnError(f"{problem}, and {fix}", "generate-failed")
        for entry in self._generator.outputs:
            if not matches(folder, entry):
                new = [path for path in matches(folder, "**") if path not in inputs]
                problem = f"{self._title} did not write {entry!r}, but {some_of(new) or 'nothing'}"
                raise KilnError(f"{problem}; fix its `outputs`", "generate-failed")
        return Digests(None).of_all(self._outputs_in(folder), folder)

    def _outputs_in(self, folder: Path) -> list[str]:
        return sorted({p for entry in self._generator.outputs for p in matches(folder, entry)})

    def _refuse_leftovers(self, written: _Files) -> None:
        """Or a wildcard in `src` would go on compiling what the command no longer writes."""
        others = [each for each in self._project.generators if each != self._generator]
        unknown = [path for path in self._outputs_in(self._root) if path not in written]
        if strays := [p for p in unknown if not any(each.writes(p) for each in others)]:
            raise KilnError(
                f"{some_of(strays)} matches the outputs of {self._title}, which did not write it; "
                "delete it if it is left over, or else make `outputs` narrower",
                "generate-failed",
            )

    def _install(self, folder: Path, written: _Files, last: _Files) -> None:
        for path in last.keys() - written.keys():
            if self._digests.of(self._root / path) == last[path]:
                (self._root / path).unlink()
        for path, digest in written.items():
            target = self._root / path
            old = self._digests.of(target)
            if old not in (None, digest, last.get(path)):
                kept = self._state / "replaced" / old[:8] / path
                storage.write_atomically(kept, target.read_bytes())
                message = f"{self._title} replaces {path}, which is not as it last wrote it"
                warn(f"{message}; the old file is now {kept}", "replaced-output")
            if old != digest:
                storage.write_atomically(target, (folder / path).read_bytes())
