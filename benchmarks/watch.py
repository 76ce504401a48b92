"""From a save to pytest's result under `kiln test --watch`, in a project from `kiln init`.

The edit of a `.cu` file is timed only where Torch finds a GPU.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

_KILN = [sys.executable, "-m", "kernel_kiln"]
_ENV = {**os.environ, "KILN_CACHE": "none", "PYTHONUNBUFFERED": "1", "PY_COLORS": "0"}
_HAS_GPU = "import sys, torch; sys.exit(not torch.cuda.is_available())"
_RESULT = re.compile(r"=+ \d+ passed.* in [\d.]+s")
# The file, the text in it, and what stands before that text in each edit.
_PYTHON_EDITS = {
    "A test": ("tests/test_demo.py", "pytestmark =", "EDIT = {}\n"),
    "The Python package": ("torch-ext/demo/__init__.py", "def relu", "EDIT = {}\n"),
}
_DEVICE_EDIT = ("csrc/relu_cuda.cu", "i < count", "i != -{} && ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="edits of each kind")
    parser.add_argument("--pause", type=float, default=1, help="seconds from a result to an edit")
    arguments = parser.parse_args()
    has_gpu = subprocess.run([sys.executable, "-c", _HAS_GPU]).returncode == 0
    importing = median(_time_import() for _ in range(arguments.runs))
    edits = _PYTHON_EDITS | ({"A `.cu` file": _DEVICE_EDIT} if has_gpu else {})
    print(f'`python -c "import torch"` takes {importing:.2f} s.\n')
    print("| Edit | First (s) | Median (s) | Times `import torch` |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "demo")
        subprocess.run([*_KILN, "init", root], check=True, capture_output=True)
        with subprocess.Popen(
            [*_KILN, "test", "--watch", root],
            env=_ENV | {"KILN_BACKEND": "cuda" if has_gpu else "cpu"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as watch:
            try:
                _time_round(watch)
                for title, (name, text, addition) in edits.items():
                    original, times = (root / name).read_text(), []
                    assert text in original
                    for run in range(1, arguments.runs + 1):
                        time.sleep(arguments.pause)
                        edited = original.replace(text, addition.format(run) + text, 1)
                        (root / name).write_text(edited)
                        times.append(_time_round(watch))
                    first, usual = times[0], median(times)
                    print(f"| {title} | {first:.2f} | {usual:.2f} | {usual / importing:.2f} |")
            finally:
                watch.send_signal(signal.SIGTERM)


def _time_import() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    return time.perf_counter() - start


def _time_round(watch: "subprocess.Popen[str]") -> float:
    """Read to the round's end, and return the seconds until pytest printed its last line."""
    start, seconds, output = time.perf_counter(), None, ""
    for line in watch.stdout or ():
        output += line
        if _RESULT.match(line):
            seconds = time.perf_counter() - start
        if line.startswith("kiln: watching"):
            break
    if seconds is None:
        raise SystemExit(f"{output}\nthe tests did not pass")
    return seconds


if __name__ == "__main__":
    main()
