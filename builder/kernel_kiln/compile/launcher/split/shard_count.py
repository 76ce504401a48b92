"""Guess whether shards will pay, and how many. A wrong guess costs only time."""

from kernel_kiln.compile.launcher.split.runner import Runner

# Every shard repeats the front end. They pay if the rest takes this many times as long.
_SLOW_RATIO, SLOW_SECONDS = 2.5, 2
# A file with more kernels than this is likely to be slow, and its shards start sooner.
_MANY_KERNELS = 128
_MANY_SHARDS = 5
_FEW_QUEUED = 4


def was_slow(front_end_seconds: float, later_seconds: float) -> bool:
    return later_seconds > max(SLOW_SECONDS, _SLOW_RATIO * front_end_seconds)


def patience(front_end_seconds: float, kernels: int) -> float:
    """How long the plain run may go on alone, after its front end."""
    return max(1, front_end_seconds * min(1, _MANY_KERNELS / kernels))


def count_shards(runner: Runner, share: int, kernels: int, *, needs_survey: bool) -> int:
    """A shard that must wait for a core ends last, so there are seldom more than idle ones."""
    idle = runner.cores.count_idle()
    if idle >= _MANY_SHARDS and needs_survey:
        idle -= 1
    # But if few are idle, the rest of the share is busy with sources that will soon leave it.
    return min(share, kernels, max(idle, share // 2)) if idle else 0


def count_for_restart(runner: Runner, share: int, kernels: int) -> int:
    """How many shards should replace a plain run that has only just left its front end, or 0."""
    slots = runner.job.slots
    if kernels < 2 * _MANY_KERNELS:
        return 0
    # Two cores leave no room for a race. Shards pay if the file would outlast all the others.
    if runner.job.records.context["jobs"] == 2:
        others = sum(slots.wishes()) - kernels
        return 2 if slots.count_queued() <= _FEW_QUEUED and others < kernels / 2 else 0
    # The survey takes one core of the share.
    return share - 1 if share > _MANY_SHARDS and runner.cores.count_idle() >= share // 2 else 0
