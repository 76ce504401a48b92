"""Stand between the build tool and the compiler: compile one source, and record what from."""

import os
import resource
import time
from pathlib import Path

from kernel_kiln.compile.inputs import Inputs
from kernel_kiln.compile.launcher.job import Job, Result
from kernel_kiln.compile.launcher.pipeline import compile_source
from kernel_kiln.compile.records import Record, Records, hashed_command, split_command
from kernel_kiln.compile.reports import COMPILED, CompileReport, save_report
from kernel_kiln.plan.ops_name import deferred_macro, needs_real_name
from kernel_kiln.util import UnitFile, storage

# Nearly every source that uses Torch reads one of these.
_TORCH_MARKERS = ("/c10/macros/Macros.h", "/torch/version.h", "/torch/headeronly/version.h")


def launch(folder: Path, arguments: list[str]) -> int:
    """Carry out one compile command of CMake's."""
    records = Records.of_folder(folder)
    source, command, outputs = split_command(arguments, records.context)
    records.queue_mark(source).unlink(missing_ok=True)
    status = _bring_up_to_date(records, source, command, folder / outputs["-o"])
    # Kiln tracks the headers itself, so the build tool gets an empty list.
    if status == 0 and "-MF" in outputs:
        (folder / outputs["-MF"]).write_text("object:\n")
    records.digests.save()
    return status


def _bring_up_to_date(records: Records, source: str, command: list[str], target: Path) -> int:
    has_real_name = not deferred_macro(command)
    store = records.unit_file(source, UnitFile.NAMED_RECORD if has_real_name else UnitFile.RECORD)
    previous: Record | None = storage.load(store)
    before = records.afresh()
    why = before.why_stale(previous)
    is_edit = False
    if previous and previous["command"] != hashed_command(command):
        why = "it holds the id" if has_real_name else "its command changed"
    elif previous and not why and records.folder / previous["object"] == target:
        target.touch()
        return 0
    elif previous and previous["context"] == records.context["key"]:
        is_edit = bool(before.changed_input(previous["inputs"]))

    job = Job(records, source, command, target, is_edit, records.context["show_commands"])
    try:
        started, result = _compile_within_memory(job)
        seconds = time.time() - started
        inputs = job.read_inputs(result.more_inputs) if result.status == 0 else None
        if inputs is None or _read_another_torch(job, inputs):
            target.unlink(missing_ok=True)
            return 1
        if inputs.are_unchanged_since(records, job.mark) and not result.inputs_changed:
            storage.save(store, _make_record(job, result, inputs))
    finally:
        job.mark.unlink(missing_ok=True)
    report = CompileReport(
        source=source,
        why=why or "its object moved",
        started=started,
        seconds=seconds,
        peak_bytes=resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024,
        ways=list(result.strategies),
        fell_back=list(result.fallbacks),
        time_spent=result.time_spent,
    )
    save_report(records, report)
    print(f"{COMPILED}{source} ({seconds:.1f} s)")
    return 0


def _compile_within_memory(job: Job) -> tuple[float, Result]:
    """Return when the last attempt started, and its result."""
    with job.slots.take():
        storage.write_atomically(job.mark, os.fsencode(job.source))
        started, result = time.time(), compile_source(job)
    if result.was_killed:
        job.show(f"kiln: the compiler of {job.source} ran out of memory; trying it alone\n")
        with job.slots.alone():
            started, result = time.time(), compile_source(job)
    if result.was_killed:
        job.show(f"kiln: {job.source} is out of memory even alone; split it, or free memory\n")
    else:
        job.show(result.output)
    return started, result


def _read_another_torch(job: Job, inputs: Inputs) -> bool:
    """Kiln orders the folders that it knows of. A wrapper or a file of flags can still add one."""
    installed = job.records.context["torch_include"]
    if not installed:
        return False
    folders = (installed, f"{installed}/torch/csrc/api/include")
    own = {os.path.realpath(folder + name) for folder in folders for name in _TORCH_MARKERS}
    for path in inputs.digests:
        # The project's own files have relative paths, and may stand in for any header.
        if path[0] == "/" and path.endswith(_TORCH_MARKERS) and os.path.realpath(path) not in own:
            job.show(
                f"kiln: {job.source} read {path}, which is not of the installed Torch; remove its "
                "folder from the compiler's flags\n"
            )
            return True
    return False


def _make_record(job: Job, result: Result, inputs: Inputs) -> Record:
    records, context = job.records, job.records.context
    command = hashed_command(job.command)
    object_digest = records.digests.of(job.target) or ""
    # With the object's own bytes, one id means one library, even for a source that has __TIME__.
    hashed = [context["key"], command, inputs.digests, result.trimmed_hash, object_digest]
    flags = [*command, *context["variables"].values()]
    read = [os.path.join(job.root, path) for path in inputs.digests]  # noqa: PTH118
    return Record(
        source=job.source,
        context=context["key"],
        command=command,
        inputs=inputs.digests,
        probed=inputs.probed,
        shadowing_headers=records.shadowing_headers([*inputs.digests, *inputs.probed]),
        lookups=inputs.lookups,
        needs_real_name=needs_real_name(flags, inputs.own_texts, read),
        focus=result.focus,
        object=str(job.target.relative_to(records.folder)),
        object_digest=object_digest,
        input_hash=storage.fingerprint(hashed),
    )
