"""Stand between the build tool and the compiler: compile one source, and record what from."""

import os
import resource
import time
from pathlib import Path

from kernel_kiln.compile.inputs import Inputs
from kernel_kiln.compile.launcher.job import COMPILED, Job
from kernel_kiln.compile.launcher.trim.stage import compile_source
from kernel_kiln.compile.records import Record, Records
from kernel_kiln.plan.ops_name import deferred_macro, needs_real_name
from kernel_kiln.util import storage

_OUTPUT_FLAGS = ("-o", "-MF", "-MT")
# Nearly every source that uses Torch reads one of these.
_TORCH_MARKERS = ("/c10/macros/Macros.h", "/torch/version.h", "/torch/headeronly/version.h")
_TORCH_ROOTS = ("", "/torch/csrc/api/include")


def launch(folder: Path, arguments: list[str]) -> int:
    """Serve one compile command of CMake's."""
    records = Records.of_folder(folder)
    command, outputs = _split_outputs(arguments, records.context["root"])
    source = command[len(command) - command[::-1].index("-c")]
    status = _bring_up_to_date(Job(records, source, command, folder / outputs["-o"]))
    # Kiln tracks the headers itself, so the build tool gets an empty list.
    if status == 0 and "-MF" in outputs:
        (folder / outputs["-MF"]).write_text("object:\n")
    records.digests.save()
    return status


def _bring_up_to_date(job: Job) -> int:
    records = job.records
    store = records.path(job.source, "record" if deferred_macro(job.command) else "named")
    previous: Record | None = storage.load(store)
    before = records.afresh()
    why = before.why_stale(previous)
    if previous and previous["command"] != _shaping(job.command):
        why = "its command changed" if deferred_macro(job.command) else "it holds the id"
    elif previous and not why and records.folder / previous["object"] == job.target:
        job.target.touch()
        return 0
    job.report["why"] = why or "its object moved"
    job.is_edit = bool(previous and why == f"{before.changed_input(previous)} changed")

    try:
        with job.slots.take(job.expected_memory):
            storage.write_atomically(job.mark, os.fsencode(job.source))
            status = _compile(job)
        if job.was_killed:
            job.show(f"kiln: the compiler of {job.source} ran out of memory; trying it alone\n")
            with job.slots.alone():
                status = _compile(job)
        if job.was_killed:
            job.show(f"kiln: {job.source} is out of memory even alone; split it, or free memory\n")
        inputs = job.read_inputs(job.more_inputs) if status == 0 else None
        if inputs is None or _has_other_torch(job, inputs):
            job.target.unlink(missing_ok=True)
            return 1
        if inputs.are_settled(records, job.mark) and not job.saw_changes:
            storage.save(store, _describe(job, inputs))
    finally:
        job.mark.unlink(missing_ok=True)
    job.save_report(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
    print(f"{COMPILED}{job.source} ({job.report['seconds']:.1f} s)")
    return 0


def _compile(job: Job) -> int:
    job.report["started"] = time.time()
    status = compile_source(job)
    job.report["seconds"] = time.time() - job.report["started"]
    return status


def _shaping(command: list[str]) -> list[str]:
    # The number of threads does not shape the object.
    return [word for word in command if not word.startswith("--threads=")]


def _split_outputs(arguments: list[str], root: str) -> tuple[list[str], dict[str, str]]:
    """Take the outputs off CMake's command, and make its paths the same in every checkout."""
    command, outputs = arguments[:1], {}
    words = iter(arguments[1:])
    for word in words:
        if word in _OUTPUT_FLAGS:
            outputs[word] = next(words)
        elif word.startswith("-I"):
            command.append("-I" + _relative(word[2:], root))
        elif word != "-MD":
            command.append(_relative(word, root))
    return command, outputs


def _relative(path: str, root: str) -> str:
    return "." if path == root else path.removeprefix(f"{root}/")


def _has_other_torch(job: Job, inputs: Inputs) -> bool:
    """Kiln orders the folders that it knows of. A wrapper or a file of flags can still add one."""
    installed = job.records.context["torch_include"]
    if not installed:
        return False
    own = {
        os.path.realpath(f"{installed}{folder}{name}")
        for folder in _TORCH_ROOTS
        for name in _TORCH_MARKERS
    }
    for path in inputs.digests:
        # The project's own files have relative paths, and may stand in for any header.
        if path[0] == "/" and path.endswith(_TORCH_MARKERS) and os.path.realpath(path) not in own:
            job.show(
                f"kiln: {job.source} read {path}, which is not of the installed Torch; remove its "
                "folder from the compiler's flags\n"
            )
            return True
    return False


def _describe(job: Job, inputs: Inputs) -> Record:
    records, context = job.records, job.records.context
    command = _shaping(job.command)
    object_digest = records.digests.of(job.target) or ""
    # With the object's own bytes, one id means one library, even for a source that has __TIME__.
    shape = [context["key"], command, inputs.digests, job.trimming, object_digest]
    flags = [*command, *context["variables"].values()]
    return Record(
        source=job.source,
        context=context["key"],
        command=command,
        inputs=inputs.digests,
        probed=inputs.probed,
        lookalikes=records.lookalikes([*inputs.digests, *inputs.probed]),
        lookups=inputs.lookups,
        needs_real_name=needs_real_name(flags, inputs.own_texts),
        object=str(job.target.relative_to(records.folder)),
        object_digest=object_digest,
        shape=storage.fingerprint(shape),
    )
