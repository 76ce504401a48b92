"""Stand between the build tool and the compiler: compile one source, and record what from."""

import os
import re
import sys
import time
from pathlib import Path

from kernel_kiln import resources, storage
from kernel_kiln.compile.caches import run_compiler
from kernel_kiln.compile.ops_name import needs_real_name
from kernel_kiln.compile.records import STATE_FOLDER, Context, Record, Records, read_depfile
from kernel_kiln.digests import Digests

COMPILED = "compiled "
_OUTPUT_FLAGS = ("-o", "-MF", "-MT")


def launch(folder: Path, arguments: list[str]) -> int:
    """Serve one compile command of CMake's."""
    context: Context = storage.load(folder / STATE_FOLDER / "context.json")
    records = Records(folder, context, Digests(folder / STATE_FOLDER / "digests.json"))
    command, outputs = _split_outputs(arguments, context["root"])
    source = command[len(command) - command[::-1].index("-c")]
    status, output = compile_unit(records, source, command, outputs["-o"])
    sys.stdout.write(output)
    # Kiln tracks the headers itself, so the build tool gets an empty list.
    if status == 0 and "-MF" in outputs:
        (folder / outputs["-MF"]).write_text("object:\n")
    records.digests.save()
    return status


def compile_unit(
    records: Records, source: str, command: list[str], output: str, purpose: str = "record"
) -> tuple[int, str]:
    """Bring the object `output` up to date, and return the status and what to show."""
    root, target = Path(records.context["root"]), records.folder / output
    # The number of threads does not shape the object.
    shaping = [word for word in command if not word.startswith("--threads=")]
    record = Records(records.folder, records.context, records.digests).current(source, purpose)
    if record and record["command"] == shaping and record["object"] == output:
        target.touch()
        return 0, ""

    store, depfile = records.path(source, purpose), records.path(source, f"{purpose}.d")
    running = records.path(source, "running")
    for stale in (store, depfile, target):
        stale.unlink(missing_ok=True)
    storage.write_atomically(running, os.fsencode(source))
    try:
        # The file system's clock, which dates the sources, need not be this machine's.
        started, clock = running.stat().st_ctime_ns, time.monotonic()
        outputs = ["-MD", "-MT", "object", "-MF", _relative(str(depfile), str(root))]
        outputs += ["-o", _relative(str(target), str(root))]
        status, said = run_compiler(
            [*command, *outputs], source, records, lambda: target.is_file() and depfile.is_file()
        )
        if status != 0:
            return max(status, 1), said
        record = _describe(records, source, shaping, output, read_depfile(depfile))
        running.touch()
        if record and not _edited_between(root, record, started, running.stat().st_ctime_ns):
            storage.save(store, record)
        return 0, f"{said}{COMPILED}{source} ({time.monotonic() - clock:.1f} s)\n"
    finally:
        running.unlink(missing_ok=True)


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
    if path == root:
        return "."
    return path.removeprefix(f"{root}/")


def _describe(
    records: Records, source: str, command: list[str], output: str, paths: list[str]
) -> Record | None:
    """Return the new object's record, or None if one of its inputs has vanished already."""
    context = records.context
    root = Path(context["root"])
    inputs = {path: records.input_digest(path) or "" for path in sorted({source, *paths})}
    if "" in inputs.values():
        return None
    system = tuple(f"{folder}/" for folder in (*context["system_folders"], resources.CMAKE))
    own = [path for path in inputs if not os.path.normpath(root / path).startswith(system)]
    texts = [(root / path).read_text(errors="replace") for path in own]
    probed = sorted(set(re.findall(r'__has_include\s*\(\s*["<]([^">]+)', "\n".join(texts))))
    lookalikes = records.lookalikes([*inputs, *probed])
    return Record(
        source=source,
        context=context["key"],
        command=command,
        inputs=inputs,
        probed=probed,
        lookalikes=lookalikes,
        needs_real_name=needs_real_name([*command, *context["variables"].values()], texts),
        object=output,
        object_digest=records.digests.of(records.folder / output) or "",
        # A header that is only probed shapes the object by being there.
        shape=storage.fingerprint([context["key"], command, inputs, records.lookalikes(probed)]),
    )


def _edited_between(root: Path, record: Record, start: int, end: int) -> bool:
    """An input saved during the compile may or may not be in the object."""
    # So may one that is reached through a link which was pointed elsewhere meanwhile.
    folders = {
        parent for path in record["inputs"] if path[0] != "/" for parent in Path(path).parents
    }
    links = [root / folder for folder in folders if (root / folder).is_symlink()]
    try:
        statuses = [link.lstat() for link in links]
        for path in record["inputs"]:
            statuses += [(root / path).stat(), (root / path).lstat()]
    except OSError:
        return True
    return any(start <= status.st_ctime_ns <= end for status in statuses)
