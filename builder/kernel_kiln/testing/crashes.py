"""Explain an abort while a kernel's library loads, and tell `kiln test` which test is running.

Torch throws when it refuses a schema, and nothing can catch that in a library's initialiser. C++
then prints the reason, which pytest captures and loses, and aborts, so that Python dumps its stack.
"""

import ctypes
import os
import signal
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from typing import Any

import pytest

from kernel_kiln.testing import ABORT_EXPLAINED, ACTIVITY_VARIABLE, message_of
from kernel_kiln.util import KilnError
from kernel_kiln.variant.metadata import METADATA_FILE

_Handler = ctypes.CFUNCTYPE(None)
_SET_TERMINATE = ("libstdc++.so.6", "_ZSt13set_terminatePFvvE")
_LAST_TORCH_ERROR = ("libtorch_cpu.so", "torch_exception_get_what_without_backtrace")


class CrashReporter:
    """A pytest plugin that replaces C++'s terminate handler while a variant's library loads."""

    def __init__(self, config: pytest.Config, patches: pytest.MonkeyPatch) -> None:
        self._config = config
        # Removed, so that a pytest which this one starts leaves the file alone.
        self._activity = Path(os.environ.pop(ACTIVITY_VARIABLE, os.devnull)).open("wb", 0)  # noqa: SIM115
        config.add_cleanup(self._activity.close)
        create_module = ExtensionFileLoader.create_module

        def load_library(loader: ExtensionFileLoader, spec: ModuleSpec) -> Any:
            is_kernel = Path(loader.path).with_name(METADATA_FILE).is_file()
            if not is_kernel or not (set_terminate := _loaded_function(*_SET_TERMINATE)):
                return create_module(loader, spec)
            handler = _Handler(lambda: self._on_terminate(usual_handler))
            usual_handler: int = set_terminate(handler)
            try:
                return create_module(loader, spec)
            finally:
                set_terminate(ctypes.c_void_p(usual_handler))

        patches.setattr(ExtensionFileLoader, "create_module", load_library)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        file, colons, name = str(nodeid).partition("::")
        self._record(f"{self._config.rootpath / file}{colons}{name}")

    def pytest_sessionfinish(self) -> None:
        self._record("")

    def _record(self, activity: str) -> None:
        self._activity.seek(0)
        self._activity.write(os.fsencode(f"{activity}\n"))

    def _on_terminate(self, usual_handler: int) -> None:
        """Only C++ can read the exception. Its usual handler prints that, and then aborts."""
        captured = ""
        if capture := self._config.pluginmanager.getplugin("capturemanager"):
            capture.suspend()
            captured = capture.read_global_capture().err
        stderr, output = os.dup(2), os.memfd_create("kiln-terminate")
        os.dup2(output, 2)

        def on_abort() -> None:
            os.dup2(stderr, 2)
            printed = os.pread(output, 1 << 20, 0).decode(errors="replace")
            os.write(2, f"\n{message_of(_load_error(printed, captured))}\n".encode())
            self._record(ABORT_EXPLAINED)

        # In place of the stack dump. When this returns, the process still dies of SIGABRT.
        abort_handler = _Handler(on_abort)
        ctypes.CDLL(None).signal(signal.SIGABRT, abort_handler)
        _Handler(usual_handler)()


def _load_error(printed: str, captured: str) -> KilnError:
    from kernel_kiln.audit.dispatcher import crash

    # With the stable ABI, the exception may say only that a call failed. Torch keeps the reason
    # from 2.13 on, and before that it logs it.
    if "API call failed" in printed:
        last_error = _loaded_function(*_LAST_TORCH_ERROR)
        _, was_logged, logged = captured.rpartition("Exception in aoti_torch:")
        if last_error:
            printed = f"what(): {ctypes.string_at(last_error()).decode(errors='replace')}"
        elif was_logged:
            printed = f"what(): {logged}"
    reason = refusal.text if (refusal := crash(printed)) else printed.strip()
    return KilnError(f"cannot import the kernel: {reason}", "load-failed")


def _loaded_function(library: str, name: str) -> Any:
    """A C function that returns a pointer, or None. This loads no library."""
    try:
        function = ctypes.CDLL(library, os.RTLD_NOLOAD)[name]
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_void_p
    return function
