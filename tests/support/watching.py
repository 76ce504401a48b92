"""Run `kiln test --watch`, and read it round by round."""

import signal
import sys
from contextlib import contextmanager

KILN_TEST = (sys.executable, "-m", "kernel_kiln", "test")


class Watch:
    def __init__(self, process):
        self.process = process

    def read_until(self, text):
        output = ""
        while text not in (line := self.process.stdout.readline()):
            assert line, f"it stopped watching:\n{output}"
            output += line
        return output

    def next_round(self):
        return self.read_until("kiln: watching for changes")


@contextmanager
def watching(kernel, *pytest_arguments, **variables):
    command = (kernel.python, *KILN_TEST[1:], "--watch", "--", *pytest_arguments)
    with kernel.start(*command, **variables) as process:
        try:
            yield Watch(process)
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[0]
        assert process.returncode == 130
