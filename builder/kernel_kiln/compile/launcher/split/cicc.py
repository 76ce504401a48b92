"""Make one architecture's PTX: by one run of cicc, by shards, focused, or from a store.

How slow a file is shows only as it compiles. So cicc starts as nvcc would start it, and shards race
it on cores that would be idle. A file that was slow last time goes straight to its shards.
"""

import asyncio
import time
from contextlib import suppress
from typing import TypedDict

from kernel_kiln.backends.cuda.device_code import device_code
from kernel_kiln.backends.cuda.shards import UnshardableError
from kernel_kiln.backends.cuda.shards.lowered import count_kernels
from kernel_kiln.backends.cuda.steps import LOWERED, MODULE_ID, STUB, Step, UnsplittableError
from kernel_kiln.compile.launcher.split.cores import Urgency
from kernel_kiln.compile.launcher.split.focused import run_focused
from kernel_kiln.compile.launcher.split.head_start import run_with_head_start
from kernel_kiln.compile.launcher.split.runner import (
    Runner,
    StepFailedError,
    all_of,
    in_background,
    read,
)
from kernel_kiln.compile.launcher.split.shard_count import (
    SLOW_SECONDS,
    count_for_restart,
    count_shards,
    patience,
    was_slow,
)
from kernel_kiln.compile.launcher.split.shards import Shards
from kernel_kiln.compile.launcher.split.store import Store
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.util import UnitFile, storage

_POLL_SECONDS = 0.1
# Before the front end has counted them.
_GUESSED_KERNELS = 32
_LONG_SECONDS = 20
# Debug information, relocatable code and nvcc's own splitting.
_UNUSUAL = ("-g", "-generate-line-info", "--device-c", "-olto", "-lto", "-split-compile")


class _History(TypedDict):
    # The number of kernels if the last compile was slow, and else 0.
    slow_kernels: int
    was_refused: bool


class Cicc:
    def __init__(self, runner: Runner, step: Step) -> None:
        self._runner, self.step = runner, step
        job, context = runner.job, runner.job.records.context
        self._plain = step.writing_apart("plain")
        # The survey stops after the front end. It gives the stub, the diagnostics and the
        # lowered code of the unchanged source, which a run that is cut short would not.
        self._survey = step.writing_apart("survey", "-lto")
        self._surveyed = asyncio.Lock()
        self._survey_seconds = 0.0
        self._store = Store(runner, step)
        self._is_usual = not any(word.startswith(_UNUSUAL) for word in step.words)
        # A release never depends on a race.
        self._may_shard = self._is_usual and context["shards"] != 1 and not context["release"]
        past = job.file(UnitFile.SLOW).with_suffix(f".{step.value('-arch')}.{UnitFile.SLOW}")
        self._memo = storage.Memo[_History](past, [context["key"], job.command])
        self._history = self._memo.recall() or _History(slow_kernels=0, was_refused=False)
        # Of the plain run: when it started, and what its front end showed.
        self._started, self._front_end_seconds, self._kernels = 0.0, 0.0, 0
        self._has_input, self._has_stub = asyncio.Event(), asyncio.Event()
        self._stub = self.module_id = ""

    async def preprocessed(self) -> str:
        await self._has_input.wait()
        # The caller's work on it would hold up the start of cicc.
        await asyncio.sleep(_POLL_SECONDS)
        return read(self._runner.file(self.step.after[0]))

    async def stub(self) -> str:
        """The host's code for launching the kernels. It may come long before their PTX."""
        await self._has_stub.wait()
        return self._stub

    async def run(self) -> None:
        async with self._runner.cores.one():
            for step in self.step.after:
                await self._runner.run(step)
        self._has_input.set()
        if focused := await run_focused(self._runner, self.step):
            self._adopt(focused)
            return
        if not (await self._fetch() or await self._shard_at_once() or await self._resume()):
            await self._race()
        self._memo.remember(self._history)

    async def _fetch(self) -> bool:
        if not (self._is_usual and self._store.may_have()):
            return False
        await self._run_survey(Urgency.NEEDED)
        if not self._store.fetch(self._device_code(self._survey)):
            return False
        self._set_log(self.step.output())
        return True

    def _device_code(self, run: Step) -> bytes:
        return device_code(self._runner.file(run, LOWERED).read_text("latin-1")).encode()

    async def _shard_at_once(self) -> bool:
        forced, kernels = self._runner.job.records.context["shards"], self._history["slow_kernels"]
        if not (self._may_shard and (forced or (kernels and not self._history["was_refused"]))):
            return False
        with self._runner.job.slots.want_cores(self.step.log.name, kernels) as share:
            # Let the other slow files of this build say that they want cores too.
            await asyncio.sleep(2 * _POLL_SECONDS)
            count = forced or self._count_shards(share(), kernels)
            return count > 1 and await self._run_shards(count, Urgency.NEEDED)

    async def _resume(self) -> bool:
        """No shard can race a head start, so a file that may be slow gets none."""
        if not self._is_usual or self._history["slow_kernels"]:
            return False
        text = self._runner.file(self.step.after[0])
        if not (run := await run_with_head_start(self._runner, self.step, text)):
            return False
        self._adopt(run)
        if self._runner.seconds["cicc"] > _LONG_SECONDS:
            self._history["slow_kernels"] = _GUESSED_KERNELS
        return True

    async def _race(self) -> None:
        async def try_to_help(plain: asyncio.Task[None]) -> bool:
            # If the survey fails, the plain run will say why.
            with suppress(StepFailedError):
                return await self._help(plain)
            return False

        async with (
            in_background(self._run_plain()) as plain,
            in_background(try_to_help(plain)) as helper,
        ):
            await asyncio.wait([plain, helper], return_when=asyncio.FIRST_COMPLETED)
            if helper.done() and helper.result():
                return
            if not plain.cancelled():
                await plain
            elif not await helper:
                await self._run_plain()

    async def _run_plain(self) -> None:
        async with self._runner.cores.one():
            self._started = time.monotonic()
            async with in_background(self._watch_front_end()):
                seconds = await self._runner.run(self._plain)
        front_end = self._front_end_seconds or seconds
        rest = seconds - front_end
        self._history["slow_kernels"] = self._kernels if was_slow(front_end, rest) else 0
        self._adopt(self._plain)
        # To use an entry takes a survey, which must cost less than it saves.
        if self._store.is_used and self._is_usual and rest > max(SLOW_SECONDS, front_end):
            self._store.keep(self._device_code(self._plain), self.step.output())

    def _adopt(self, run: Step) -> None:
        """Make its files those of nvcc's own step."""
        self._publish_stub(run)
        self._runner.file(run).replace(self._runner.file(self.step))
        run.log.replace(self.step.log)

    async def _watch_front_end(self) -> None:
        """It has ended when it has written the lowered code, which takes a moment itself."""
        lowered, before, size = self._runner.file(self._plain, LOWERED), 0, 0
        while not size or size != before:
            await asyncio.sleep(_POLL_SECONDS)
            before, size = size, lowered.stat().st_size if lowered.exists() else 0
        self._front_end_seconds = time.monotonic() - self._started
        # On a busy machine, the writing may only have paused.
        while True:
            self._kernels = count_kernels(lowered.read_bytes())
            while lowered.stat().st_size == size:
                await asyncio.sleep(_POLL_SECONDS)
            size = lowered.stat().st_size

    async def _help(self, plain: asyncio.Task[None]) -> bool:
        """Use idle cores beside the plain run, or in its place. Return whether the PTX is made."""
        if not self._is_usual:
            return False
        while not (self._kernels or self._has_heavy_templates()):
            await asyncio.sleep(_POLL_SECONDS)
        kernels = self._kernels or _GUESSED_KERNELS
        weight = kernels if self._may_shard else 0
        with self._runner.job.slots.want_cores(self.step.log.name, weight) as share:
            await asyncio.sleep(patience(self._front_end_seconds, kernels))
            kernels = self._kernels or kernels
            may_restart = self._may_shard and not self._history["was_refused"]
            if may_restart and (count := count_for_restart(self._runner, share(), kernels)):
                plain.cancel()
                return await self._run_shards(count, Urgency.NEEDED)
            async with in_background(self._run_survey(Urgency.OPTIONAL)) as survey:
                while self._may_shard:
                    await asyncio.sleep(_POLL_SECONDS)
                    # The plain run has one core of the share.
                    count = self._count_shards(share() - 1, kernels)
                    if count > 1:
                        return await self._run_shards(count, Urgency.OPTIONAL)
                await survey
        return False

    def _count_shards(self, share: int, kernels: int) -> int:
        return count_shards(self._runner, share, kernels, needs_survey=not self._surveyed.locked())

    def _has_heavy_templates(self) -> bool:
        """Whether the front end takes far longer than the host's, which skips kernels' bodies."""
        host_seconds = self._runner.seconds.get("cudafe++")
        if not (host_seconds and self._started) or self._front_end_seconds:
            return False
        return time.monotonic() - self._started > 2 * host_seconds + SLOW_SECONDS

    async def _run_shards(self, count: int, urgency: Urgency) -> bool:
        shards = Shards(self._runner, self.step, count)
        try:
            await all_of(self._run_survey(urgency), shards.compile(urgency))
            shards.merge(self._runner.file(self._survey, LOWERED), self._runner.file(self.step))
        except (UnshardableError, OSError) as error:
            shards.remove_files()
            self._runner.fallbacks.append(f"one run of cicc compiled all kernels: {error}")
            self._history["was_refused"] = True
            return False
        is_slow = shards.seconds - count * self._survey_seconds > self._survey_seconds
        self._history = _History(slow_kernels=shards.kernels if is_slow else 0, was_refused=False)
        self._set_log(shards.output())
        self._runner.strategies.add(Strategy.SHARDED)
        return True

    async def _run_survey(self, urgency: Urgency) -> None:
        """At most once."""
        async with self._surveyed:
            if not self._survey_seconds:
                async with self._runner.cores.one(urgency):
                    self._survey_seconds = await self._runner.run(self._survey)
                self._publish_stub(self._survey)

    def _publish_stub(self, run: Step) -> None:
        # A stub may hold its own name.
        stub = read(self._runner.file(run, STUB))
        stub = stub.replace(run.value(STUB) or "", self.step.value(STUB) or "")
        module_id = read(self._runner.file(run, MODULE_ID))
        if self._has_stub.is_set() and (stub, module_id) != (self._stub, self.module_id):
            raise UnsplittableError("two runs of cicc wrote different stubs")
        self._stub, self.module_id = stub, module_id
        self._has_stub.set()

    def _set_log(self, later_messages: str) -> None:
        first = self._survey.output()
        self.step.log.write_text(first + _new_lines(later_messages, first))


def _new_lines(text: str, known: str) -> str:
    seen = set(known.splitlines())
    return "".join(f"{line}\n" for line in dict.fromkeys(text.splitlines()) if line not in seen)
