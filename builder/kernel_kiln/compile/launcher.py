"""Stand between the build tool and the compiler: compile one source, and record what from."""

import os
import re
import resource
import time
from pathlib import Path

from kernel_kiln import storage
from kernel_kiln.compile.job import COMPILED, Job
from kernel_kiln.compile.ops_name import deferred_macro, needs_real_name
from kernel_kiln.compile.records import Record, Records, read_depfile
from kernel_kiln.compile.trim.attempt import compile_source

_OUTPUT_FLAGS = ("-o", "-MF", "-MT")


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

    mark = records.path(job.source, "running")
    try:
        with job.slots.take(job.expected_memory):
            storage.write_atomically(mark, os.fsencode(job.source))
            status = _compile(job)
        if job.was_killed:
            job.show(f"kiln: the compiler of {job.source} ran out of memory; trying it alone\n")
            with job.slots.alone():
                status = _compile(job)
        if job.was_killed:
            job.show(f"kiln: {job.source} is out of memory even alone; split it, or free memory\n")
        if status != 0:
            job.target.unlink(missing_ok=True)
            return 1
        record = _describe(job)
        if record and not records.edited_since(list(record["inputs"]), mark):
            storage.save(store, record)
    finally:
        mark.unlink(missing_ok=True)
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


def _describe(job: Job) -> Record | None:
    """Return the new object's record, or None if one of its inputs has vanished already."""
    records, context = job.records, job.records.context
    # What Kiln generated is covered by the hash of the trimmed headers.
    read = map(records.absolute, [job.source, *read_depfile(job.depfile), *job.more_inputs])
    paths = {job.relative(path) for path in read if not path.startswith(f"{records.state}/")}
    inputs = {path: records.input_digest(path) or "" for path in sorted(paths)}
    if "" in inputs.values():
        return None
    texts = [(job.root / path).read_text(errors="replace") for path in records.own_files(inputs)]
    probed = sorted(set(re.findall(r'__has_include\s*\(\s*["<]([^">]+)', "\n".join(texts))))
    command = _shaping(job.command)
    # A header that is only probed shapes the object by being there.
    shape = [context["key"], command, inputs, records.lookalikes(probed), job.trimming]
    return Record(
        source=job.source,
        context=context["key"],
        command=command,
        inputs=inputs,
        probed=probed,
        lookalikes=records.lookalikes([*inputs, *probed]),
        needs_real_name=needs_real_name([*command, *context["variables"].values()], texts),
        object=str(job.target.relative_to(records.folder)),
        object_digest=records.digests.of(job.target) or "",
        shape=storage.fingerprint(shape),
    )
