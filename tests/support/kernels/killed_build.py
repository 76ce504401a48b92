"""Build the kernel in this folder, and be killed in a given phase.

Arguments: the phase, the moment, and `alone` or `group`. The moment counts seconds, except in
`install`, which is too brief for that: there it counts operations on files. If the phase ends
first, the kill comes then. With no arguments, finish and print each phase's length.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from kernel_kiln.build import build_kernel
from kernel_kiln.settings import read_settings

TOOL_WORDS = {"-GNinja": "configure", "kiln_cpu_objects": "compile", "kiln_library": "link"}
wanted, moment, whom = sys.argv[1:] or (None, 0, None)
phase, started, lengths = None, 0.0, {"install": 0}
children = Path(f"/proc/self/task/{os.getpid()}/children").open()  # noqa: SIM115


def die():
    report = {"phase": phase, "had_child": bool(children.read())}
    os.write(1, f"\nreport {json.dumps(report)}\n".encode())
    os.kill(0 if whom == "group" else os.getpid(), signal.SIGKILL)


def enter(following):
    global phase, started
    if phase and phase == wanted:
        die()
    if phase != "install":
        lengths[phase] = time.monotonic() - started
    phase, started = following, time.monotonic()
    if phase and phase == wanted != "install":
        threading.Timer(float(moment), die).start()


def watch(event, arguments):
    if event == "subprocess.Popen":
        for word in set(TOOL_WORDS) & set(arguments[1]):
            if phase != TOOL_WORDS[word]:
                enter(TOOL_WORDS[word])
    elif event == "open" or event.startswith(("os.", "shutil.")):
        if phase == "link" and ".kiln-staging" in str(arguments[0]):
            enter("install")
        if phase == "install" and event != "os.kill":
            lengths[phase] += 1
            if phase == wanted and lengths[phase] > float(moment):
                die()


sys.addaudithook(watch)
build_kernel(Path.cwd(), read_settings(os.environ))
enter(None)
print("report", json.dumps(lengths))
