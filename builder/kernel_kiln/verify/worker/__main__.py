"""The process in which kernels run: `python -m kernel_kiln.verify.worker FOLDER`.

It talks through named pipes, since kernels and the tools that wrap it print what they like.
"""

import ctypes
import faulthandler
import os
import pickle
import pkgutil
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify import stages as verdicts

REQUESTS, EVENTS, MESSAGE = "requests", "events", "message.pickle"
_PR_SET_PDEATHSIG = 1


def main(folder: Path) -> None:
    # A kernel that hangs would otherwise hold the GPU after a killed run.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable()
    # This fails at once if the run has ended already.
    events = os.open(folder / EVENTS, os.O_WRONLY | os.O_NONBLOCK)
    verdicts.listeners.append(lambda stage: tell(events, stage))
    with (folder / REQUESTS).open("rb", buffering=0) as requests:
        while requests.read(1):
            (folder / MESSAGE).write_bytes(_answer((folder / MESSAGE).read_bytes()))
            flush()
            tell(events, "")


def tell(events: int, stage: str) -> None:
    os.write(events, f"{stage}\n".encode())


def flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL(None).fflush(None)


def _answer(request: bytes) -> bytes:
    reply: tuple[Any, str | None]
    try:
        function, arguments = pickle.loads(request)
        return pickle.dumps((pkgutil.resolve_name(function)(*arguments), None))
    except verdicts.Failure as failure:
        reply = failure.outcome, None
    except KilnError as error:
        reply = None, str(error)
    # A kernel may call sys.exit.
    except BaseException as error:
        _print_traceback(error)
        reply = None, verdicts.headline(error)
    return pickle.dumps(reply)


def _print_traceback(error: BaseException) -> None:
    """Only the end of a log is shown, so Kiln's frames give way to the user's."""
    told = traceback.TracebackException.from_exception(error)
    ours = (f"{Path(__file__).parent}/", "<frozen importlib")
    if theirs := [frame for frame in told.stack if not frame.filename.startswith(ours)]:
        told.stack = traceback.StackSummary.from_list(theirs)
    told.print()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
