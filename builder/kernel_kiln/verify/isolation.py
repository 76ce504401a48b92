"""Run functions in a worker, so that a crash or a hang costs one call."""

import os
import pickle
import select
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from kernel_kiln.audit.dispatcher import crash
from kernel_kiln.util import Diagnostic, KilnError, UserCache, storage
from kernel_kiln.util.process import DEVNULL, Process, start
from kernel_kiln.verify import DEFAULT_TIMEOUT, stages
from kernel_kiln.verify.messages import EVENTS, MESSAGE, REQUESTS
from kernel_kiln.verify.report.rows import CaseResult

_LOG_BYTES = 16_000
_POLL_SECONDS = 0.05
_JIT_CACHES = (
    "CUTE_DSL_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "TILELANG_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "TVM_FFI_CACHE_DIR",
)
_TF32_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")


def cache_of(root: Path) -> Path:
    return UserCache().verify / storage.fingerprint(str(root.resolve()))[:16]


def worker_environment(root: Path, gpu_uuid: str | None) -> dict[str, str]:
    environment = {name: text for name, text in os.environ.items() if name not in _TF32_OVERRIDES}
    environment |= {name: str(cache_of(root) / name.lower()) for name in _JIT_CACHES}
    if gpu_uuid is None:
        return environment | {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
    return environment | {"CUDA_VISIBLE_DEVICES": gpu_uuid}


class WorkerError(KilnError):
    """A call raised, crashed or hung. `result` says so for its row."""

    def __init__(self, stage: str, cause: Diagnostic, log: str) -> None:
        is_timeout = cause.code == "worker-timeout"
        if stage == stages.LOADING and (refusal := crash(log)):
            cause = Diagnostic("worker-failed", refusal.text)
        super().__init__(cause)
        self.stage = stage
        self.result = CaseResult(status="RUNTIME_ERROR", message=str(cause), log=log)
        if stage in (stages.PREPARING, stages.REFERENCE):
            self.result["status"] = "BAD_WORKLOAD"
        elif is_timeout:
            self.result["status"] = "TIMEOUT"
        if stage not in (stages.PREPARING, stages.KERNEL):
            self.result["message"] = f"in {stage}: {cause}"


class Worker:
    """The parent's handle on a worker process, which starts at the first call after any stop."""

    def __init__(
        self, environment: Mapping[str, str], timeout: float, wrapper: Sequence[str] = ()
    ) -> None:
        self.environment = dict(environment)
        self._timeout = timeout
        self._long_timeout = max(timeout, DEFAULT_TIMEOUT)
        self._wrapper = wrapper
        self._resources = ExitStack()
        self._process: Process | None = None
        # What was printed during the last call.
        self.log = ""

    def call(self, function: str, *arguments: Any) -> Any:
        """`function` is written "module:name". After a WorkerError, the next call starts afresh."""
        process = self._process or self._start()
        (self._folder / MESSAGE).write_bytes(pickle.dumps((function, arguments)))
        os.write(self._requests, b"\n")
        stage, cause = self._wait(process)
        value = None
        if cause is None:
            value, cause = pickle.loads((self._folder / MESSAGE).read_bytes())
        self.log = self._new_output()
        if cause is not None:
            self.stop()
            raise WorkerError(stage, cause, self.log)
        return value

    def finish(self) -> str:
        """Let the worker and its wrapper end by themselves, and return what they print."""
        assert self._process is not None
        # This closes the pipe of requests, and leaves `stop` a descriptor to close.
        os.dup2(self._events, self._requests)
        deadline = time.monotonic() + self._long_timeout
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        output = self._new_output()
        self.stop()
        return output

    def stop(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._process = None
        self._resources.close()

    def _start(self) -> Process:
        keep = self._resources.enter_context
        self._folder = Path(keep(tempfile.TemporaryDirectory(prefix="kiln-worker-")))
        self._requests, self._events = self._pipe(REQUESTS), self._pipe(EVENTS)
        # -P: a file in the current folder must not stand in for a module.
        command = [sys.executable, "-P", "-m", "kernel_kiln.verify.worker", str(self._folder)]
        with (self._folder / "log").open("ab") as log:
            options: dict[str, Any] = {"stdin": DEVNULL, "stdout": log, "stderr": log}
            command = [*self._wrapper, *command]
            self._process = start(command, env=self.environment, start_new_session=True, **options)
        self._output = keep((self._folder / "log").open("rb"))
        return self._process

    def _pipe(self, name: str) -> int:
        os.mkfifo(self._folder / name)
        descriptor = os.open(self._folder / name, os.O_RDWR)
        self._resources.callback(os.close, descriptor)
        return descriptor

    def _wait(self, process: Process) -> tuple[str, Diagnostic | None]:
        """The limit starts anew in each stage. One below the default applies only to the kernel."""
        stage, since = stages.PREPARING, time.monotonic()
        while True:
            status = process.poll()
            if select.select([self._events], [], [], _POLL_SECONDS)[0]:
                for line in os.read(self._events, 1 << 16).decode().splitlines():
                    if not line:
                        return stage, None
                    stage, since = line, time.monotonic()
            elif status is not None:
                how = f"died of {_signal_name(-status)}" if status < 0 else f"exited with {status}"
                return stage, Diagnostic("worker-failed", f"the process {how}")
            is_kernel = stage.startswith((stages.KERNEL, stages.TRIAL))
            limit = self._timeout if is_kernel else self._long_timeout
            if time.monotonic() - since > limit:
                problem = f"no answer in {limit:g} s; --timeout sets that limit"
                return stage, Diagnostic("worker-timeout", problem)

    def _new_output(self) -> str:
        end = os.fstat(self._output.fileno()).st_size
        self._output.seek(max(self._output.tell(), end - _LOG_BYTES))
        return self._output.read(_LOG_BYTES).decode(errors="replace")


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
