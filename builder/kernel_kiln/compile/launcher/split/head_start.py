"""Give an edited source to the cicc that has waited for it, and order one for the next edit."""

import asyncio
import hashlib
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernel_kiln.backends.cuda.steps import Step
from kernel_kiln.compile.head_starts import MOST, HeadStart, Order
from kernel_kiln.compile.launcher.job import Result
from kernel_kiln.compile.launcher.split.runner import Runner, StepFailedError, read, write
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.cxx.compiler_output import ERROR_LINE
from kernel_kiln.cxx.preprocessed import pieces
from kernel_kiln.util import UnitFile, storage

_POLL_SECONDS = 0.01
# With less, the headers take too little time to be worth the memory.
_LEAST_BYTES = 2 << 20
_BLANK_BEFORE_MARKER = re.compile(r"\n(?=\n# \d)")


async def run_with_head_start(runner: Runner, step: Step, text: Path) -> Step | None:
    """Run `step` on `text` in this way if that can be, and return the run that has the result."""
    job, context = runner.job, runner.job.records.context
    if not context["head_starts"]:
        return None
    whole = read(text)
    own = job.records.existing_own_files({piece.path for piece in pieces(whole)})
    cut = next(
        (p.offset for p in pieces(whole) if p.offset and p.path in own and p.text.strip()), 0
    )
    name = job.file(UnitFile.SCRATCH).with_suffix(f".{step.value('-arch')}").name
    head_start = HeadStart(job.records.state.head_starts / name)
    run = replace(step, log=head_start.log).writing_apart("early")
    run.read_from(head_start.start_of_text)
    digest = hashlib.sha256(os.fsencode(whole[:cut])).hexdigest()
    key = storage.fingerprint([context["key"], run.words, runner.variables, digest])

    if head_start.is_waiting(key):
        async with runner.cores.one():
            return await _finish(runner, head_start, replace(run, log=head_start.log), whole[cut:])
    head_start.stop()
    storage.discard(head_start.folder)
    # Of a large build's sources, only a few will get one.
    has_room = len(list(head_start.folder.parent.glob("*"))) < 2 * MOST
    if cut >= _LEAST_BYTES and has_room:
        head_start.folder.mkdir(parents=True)
        # cicc counts the lines that it reads, so the #include takes the place of a blank one.
        start = _BLANK_BEFORE_MARKER.sub("", whole[:cut], count=1)
        write(head_start.start_of_text, f'{start}#include "{head_start.rest_of_text}"\n')
        order = Order(key=key, context=context["key"], words=run.words, variables=runner.variables)
        storage.save(head_start.order, order)
    return None


async def _finish(runner: Runner, head_start: HeadStart, run: Step, rest: str) -> Step | None:
    started, content = asyncio.get_running_loop().time(), os.fsencode(rest)
    # cicc wants a regular file by that name. It reads that one if it has not reached the pipe yet.
    storage.write_atomically(head_start.rest_of_text, content)
    try:
        while head_start.is_running():
            await asyncio.to_thread(_offer, head_start.pipe, content)
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        head_start.stop()
        runner.seconds[run.kind] += asyncio.get_running_loop().time() - started
    status, output = storage.load(head_start.status), run.output()
    if status == 0:
        runner.strategies.add(Strategy.HEAD_START)
        return run
    if status and ERROR_LINE.search(output) and str(head_start.folder) not in output:
        raise StepFailedError(Result(status, output))
    return None


def _offer(pipe: Path, content: bytes) -> None:
    """Write it all if cicc has opened the pipe, and only once."""
    with suppress(OSError), open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb") as stream:  # noqa: PTH123
        pipe.unlink()
        os.set_blocking(stream.fileno(), True)
        stream.write(content)
