"""Time a kernel and its references in turns, so that a drifting clock favours none."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import torch

from kernel_kiln.verify import stages
from kernel_kiln.verify.messages import CheckOptions
from kernel_kiln.verify.report.rows import CaseResult, Timing

_WARM_UP_CALLS = 3
_SAMPLE_MS, _TOTAL_MS = 1, 200
_MOST_CALLS = 200
_FEWEST_SAMPLES, _MOST_SAMPLES = 7, 50
# Several times the last cache of any GPU, and of most processors.
_BEYOND_CACHE_BYTES = 1 << 28

Call = Callable[[], Any]
# It records a call in a CUDA graph, and returns the call's result and a function that replays it.
Record = Callable[[Call], tuple[Any, Call]]


class TimedCall(NamedTuple):
    call: Call
    stage: str
    # It raises unless a replay does all the work. Without it, no graph is tried.
    check_replay: Callable[[Record], None] | None = None
    context: Callable[[], AbstractContextManager[None]] = nullcontext


def time_calls(timed: Mapping[str, TimedCall], options: CheckOptions) -> dict[str, Timing]:
    timings, runs, counts = {}, {}, {}
    for name, each in timed.items():
        with each.context():
            timings[name], runs[name], counts[name] = _prepare(name, each, options)
    pending: dict[str, list[Callable[[], float]]] = {name: [] for name in timed}
    for turn in range(max(counts.values())):
        for name in (name for name in timed if turn < counts[name]):
            stages.enter(timed[name].stage)
            with timed[name].context():
                if options.cold_l2:
                    # Reading leaves no dirty lines for the kernel to write back.
                    _large_buffer(options.device).sum()
                pending[name].append(_measure(runs[name], options.device))
    stages.enter(stages.KERNEL)
    for name, timing in timings.items():
        timing["samples_ms"] = [read() / timing["calls"] for read in pending[name]]
        timing["median_ms"] = statistics.median(timing["samples_ms"])
    return timings


def copy_bandwidth(device: str) -> float:
    """In GB/s, counting the bytes read and those written."""
    source = torch.rand(_BEYOND_CACHE_BYTES // (1 if device == "cuda" else 4), device=device)
    target = source.clone()
    pending = [_measure(lambda: target.copy_(source), device) for _ in range(_FEWEST_SAMPLES)]
    return 2 * source.nbytes / statistics.median(read() for read in pending) / 1e6


def profile(call: Call) -> CaseResult:
    """Show one warm call to the profiler that this worker runs under."""
    stages.enter(stages.KERNEL)
    call()
    torch.cuda.synchronize()
    stages.enter("the profiler")
    with torch.cuda.profiler.profile():
        call()
        torch.cuda.synchronize()
    return CaseResult(status="PASSED")


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def _prepare(name: str, timed: TimedCall, options: CheckOptions) -> tuple[Timing, Call, int]:
    """Warm it up. Return an empty timing, a function that runs a sample, and how many to take."""
    stages.enter(timed.stage)
    uses_graph = options.device == "cuda" and name not in options.without_graph
    check_replay = timed.check_replay if uses_graph else None
    once = timed.call
    for _ in range(_WARM_UP_CALLS):
        once()
    synchronize(options.device)
    if check_replay:
        # A failed capture can leave CUDA unusable, so the runner starts again without it.
        stages.enter(stages.CAPTURING + name)
        check_replay(_record)
        once = _record(timed.call)[1]
    estimate = max(min(_measure(once, options.device)() for _ in range(2)), 1e-4)
    calls = 1 if options.cold_l2 else min(max(round(_SAMPLE_MS / estimate), 1), _MOST_CALLS)

    def repeat() -> None:
        for _ in range(calls):
            timed.call()

    run: Call = repeat
    timing = Timing(method="wall-clock", median_ms=0, samples_ms=[], calls=calls)
    if check_replay:
        run, timing["method"] = _record(repeat)[1], "cuda-graph"
        # The first replay uploads the graph.
        run()
    elif options.device == "cuda":
        timing["method"] = "cuda-events"
    synchronize(options.device)
    samples = min(max(round(_TOTAL_MS / (estimate * calls)), _FEWEST_SAMPLES), _MOST_SAMPLES)
    return timing, run, samples


def _record(call: Call) -> tuple[Any, Call]:
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    # Libraries such as cuBLAS set up each stream on its first use.
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        result = call()
    torch.cuda.synchronize()
    return result, graph.replay


@cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()


def _measure(run: Call, device: str) -> Callable[[], float]:
    """Return a function that reads the milliseconds. Reading late keeps the GPU's queue full."""
    if device != "cuda":
        begin = time.perf_counter()
        run()
        elapsed = (time.perf_counter() - begin) * 1e3
        return lambda: elapsed
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    run()
    end.record()

    def read() -> float:
        end.synchronize()
        return float(start.elapsed_time(end))

    return read


@cache
def _large_buffer(device: str) -> torch.Tensor:
    return torch.ones(_BEYOND_CACHE_BYTES // 4, device=device)
