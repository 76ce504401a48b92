"""Time a build with nothing to do, beside `import setuptools`, which no setup.py can beat."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = {
    "import setuptools": [sys.executable, "-c", "import setuptools"],
    "build_kernel": [sys.executable, "setup.py", "build_kernel"],
}


def seconds(command: list[str], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", type=Path, help="a folder that create-pyproject has prepared")
    parser.add_argument("--runs", type=int, default=41)
    arguments = parser.parse_args()
    subprocess.run(COMMANDS["build_kernel"], cwd=arguments.kernel, check=True)
    samples: dict[str, list[float]] = {name: [] for name in COMMANDS}
    for _ in range(arguments.runs):
        for name, command in COMMANDS.items():
            samples[name].append(seconds(command, arguments.kernel))
    floor = statistics.median(samples["import setuptools"])
    for name, times in samples.items():
        median = statistics.median(times)
        print(f"{name:18} {median * 1000:6.0f} ms  {median / floor:.2f}x")


if __name__ == "__main__":
    main()
