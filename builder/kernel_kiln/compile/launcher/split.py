"""Run nvcc's own steps side by side, on whatever cores the build leaves free.

nvcc preprocesses and parses a file once for the host and once for each architecture, one after
another. `nvcc --dryrun` lists those steps. On any list but the known kind, plain nvcc runs.
"""

import os
import re
import shlex
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from kernel_kiln.compile.launcher.job import ERROR_LINE, Job, killed_by_kernel, stop
from kernel_kiln.compile.launcher.precompile import compile_host_half
from kernel_kiln.compile.records import read_depfile, write_depfile
from kernel_kiln.util import storage

_KNOWN_ORDER = re.compile(r"(preprocess )+cudafe\+\+ (cicc (ptxas )*)+fatbinary host ")
_POLL_SECONDS = 0.01


class _UnsplittableError(Exception):
    pass


@dataclass(eq=False)
class _Step:
    kind: str
    words: list[str]
    log: Path
    after: list["_Step"] = field(default_factory=list)

    def value(self, flag: str) -> str:
        return self.words[self.words.index(flag) + 1]


def compile_cuda(job: Job, command: list[str], precompile: bool) -> tuple[int, str]:
    memory = job.records.path(job.source, "unsplittable")
    setting = storage.fingerprint([job.records.context["key"], command])
    remembered = storage.load(memory)
    if remembered and remembered["setting"] == setting:
        reason = remembered["reason"]
    else:
        try:
            with job.in_scratch_folder() as scratch:
                result = _compile_in_steps(job, command, scratch, precompile)
        except _UnsplittableError as error:
            reason = f"nvcc ran whole: {error}"
        else:
            job.report["ways"].append("split nvcc")
            return result
    with job.in_scratch_folder():
        status, output = job.compile(command)
    if status == 0:
        job.report["fell_back"].append(reason)
        storage.save(memory, {"setting": setting, "reason": reason})
    return status, output


def _compile_in_steps(
    job: Job, command: list[str], scratch: Path, precompile: bool
) -> tuple[int, str]:
    if any(re.match(r"--?(keep|save-temps|t$|threads|time|verbose|v$)", word) for word in command):
        raise _UnsplittableError("its flags steer nvcc's steps")
    job.echo(job.with_outputs(command))
    # Without --keep, the steps have the file names of a whole run, and so make the same object.
    status, listing = job.run([*job.with_outputs(command), "--dryrun"])
    if status != 0:
        raise _UnsplittableError("nvcc did not list its steps")
    (*steps, host), env, remarks = _parse(listing, scratch)
    env = job.environment | env
    module_ids = _connect(steps, scratch)
    if not (result := _run_all(job, steps, env)):
        if len({(job.root / path).read_bytes() for path in module_ids}) != 1:
            raise _UnsplittableError("its passes disagree on the module's id")
        result = compile_host_half(job, host.words, env) if precompile else job.run(host.words, env)
    status, output = result
    if status != 0:
        if not ERROR_LINE.search(output) and not killed_by_kernel(status, output):
            raise _UnsplittableError(f"a step failed: {output.strip()[:200]}")
        return status, output
    listings = [step.log.with_suffix(".d") for step in steps if step.kind == "preprocess"]
    write_depfile(job.depfile, [path for listing in listings for path in read_depfile(listing)])
    return 0, remarks + "".join(step.log.read_text(errors="replace") for step in steps) + output


def _parse(listing: str, scratch: Path) -> tuple[list[_Step], dict[str, str], str]:
    """Return the steps, their environment, and nvcc's own warnings."""
    steps: list[_Step] = []
    env: dict[str, str] = {}
    remarks = ""
    for line in listing.splitlines():
        if not line.startswith("#$ "):
            remarks += f"{line}\n"
        elif assignment := re.fullmatch(r"#\$ (\w+)=(.*)", line):
            env[assignment[1]] = assignment[2]
        elif not line.startswith(("#$ -- Filter Dependencies --", "#$ rm ")):
            text = line[3:].replace("$CICC_PATH", env.get("CICC_PATH", ""))
            # nvcc hands its steps to a shell, which would do more with these than split words.
            if re.search(r"[$`\\|;&<>*?~']", text):
                raise _UnsplittableError("a step needs a shell")
            words = shlex.split(text)
            kind = (
                "preprocess" if "-E" in words else "host" if "-c" in words else Path(words[0]).name
            )
            steps.append(_Step(kind, words, scratch / f"{len(steps)}.log"))
    if not _KNOWN_ORDER.fullmatch("".join(f"{step.kind} " for step in steps)):
        raise _UnsplittableError("its steps are of an unknown kind")
    return steps, env, remarks


def _connect(steps: list[_Step], scratch: Path) -> list[str]:
    """Make each step wait for just what it reads. Return the files that hold the module's id."""
    module_ids = []
    for index, step in enumerate(steps):
        if step.kind == "fatbinary":
            step.after = steps[:index]
        elif step.kind == "preprocess":
            step.words += ["-MD", "-MF", str(step.log.with_suffix(".d"))]
        else:
            step.after = [
                s for s in steps[:index] if "-o" in s.words and s.value("-o") in step.words
            ]
            if not step.after or (
                step.kind != "ptxas" and "--module_id_file_name" not in step.words
            ):
                raise _UnsplittableError(f"the inputs of {step.kind} are not known")
        # cicc would wait for the id that cudafe++ writes. It can work out the same one itself.
        if step.kind == "cicc":
            step.words[step.words.index("--module_id_file_name") + 1] = str(scratch / f"{index}.id")
            step.words.insert(1, "--gen_module_id_file")
        if step.kind in ("cicc", "cudafe++"):
            module_ids.append(step.value("--module_id_file_name"))
    return module_ids


def _run_all(job: Job, steps: list[_Step], env: dict[str, str]) -> tuple[int, str] | None:
    """Return the status and output of the first step that fails, having stopped the others."""
    # The host's parse comes first, as in nvcc, so that a mistake shows as early.
    host = next(step for step in steps if step.kind == "cudafe++")
    first_device = next(step for step in steps if step.kind == "cicc")
    waiting = list(dict.fromkeys([*host.after, host, *first_device.after, first_device, *steps]))
    running: dict[_Step, subprocess.Popen[bytes]] = {}
    borrowed: list[IO[str]] = []
    try:
        while waiting or running:
            ready = [s for s in waiting if not any(t in waiting or t in running for t in s.after)]
            for step in ready:
                if len(running) > len(borrowed):
                    if not (slot := job.slots.borrow(job.expected_memory)):
                        break
                    borrowed.append(slot)
                waiting.remove(step)
                running[step] = _start(job, step, env)
            time.sleep(_POLL_SECONDS)
            for step in [step for step, process in running.items() if process.poll() is not None]:
                if status := running.pop(step).returncode:
                    return status, step.log.read_text(errors="replace")
            while len(borrowed) > max(0, len(running) - 1):
                borrowed.pop().close()
    finally:
        for process in running.values():
            stop(process)
        for slot in borrowed:
            slot.close()
    return None


def _start(job: Job, step: _Step, env: dict[str, str]) -> subprocess.Popen[bytes]:
    with step.log.open("wb") as log:
        try:
            return subprocess.Popen(step.words, cwd=job.root, env=env, stdout=log, stderr=log)
        except OSError as error:
            raise _UnsplittableError(f"{step.words[0]}: {os.strerror(error.errno or 0)}") from None
