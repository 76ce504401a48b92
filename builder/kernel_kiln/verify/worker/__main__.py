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

from kernel_kiln.util import Diagnostic, KilnError
from kernel_kiln.util.process import parent_death_setter
from kernel_kiln.verify import stages
from kernel_kiln.verify.messages import EVENTS, MESSAGE, REQUESTS
from kernel_kiln.verify.report.rows import VerificationError
from kernel_kiln.verify.user_process.user_code import error_summary

# A pipe takes a short line whole.
_LONGEST_STAGE = 500


def main(folder: Path) -> None:
    # A kernel that hangs would otherwise hold the GPU after a killed run.
    parent_death_setter(signal.SIGKILL)()
    faulthandler.enable()
    # This fails at once if the run has ended already.
    events = os.open(folder / EVENTS, os.O_WRONLY | os.O_NONBLOCK)

    os.set_blocking(events, True)

    def tell(stage: str) -> None:
        os.write(events, f"{stage[:_LONGEST_STAGE]}\n".encode(errors="replace"))

    stages.listeners.append(tell)
    with (folder / REQUESTS).open("rb", buffering=0) as requests:
        while requests.read(1):
            (folder / MESSAGE).write_bytes(_answer((folder / MESSAGE).read_bytes()))
            sys.stdout.flush()
            sys.stderr.flush()
            ctypes.CDLL(None).fflush(None)
            # An empty line says that the reply is ready.
            tell("")


def _answer(request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        return pickle.dumps((pkgutil.resolve_name(function)(*arguments), None))
    except VerificationError as error:
        return pickle.dumps((error.result, None))
    except KilnError as error:
        return pickle.dumps((None, error.diagnostic))
    # A kernel may call sys.exit.
    except BaseException as error:
        _print_traceback(error)
        return pickle.dumps((None, Diagnostic("worker-failed", error_summary(error))))


def _print_traceback(error: BaseException) -> None:
    """Only the end of a log is shown, so Kiln's own frames are left out if any others remain."""
    trace = traceback.TracebackException.from_exception(error)
    ours = (f"{Path(__file__).parents[2]}/", "<frozen importlib")
    if theirs := [frame for frame in trace.stack if not frame.filename.startswith(ours)]:
        trace.stack = traceback.StackSummary.from_list(theirs)
    trace.print()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
