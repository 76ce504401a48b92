"""Download one pinned wheel with pip."""

import os
from collections.abc import Iterator
from pathlib import Path

from kernel_kiln.pins.mirrors import Mirrors, pip_mirrors, pip_variables, torch_index
from kernel_kiln.pins.pin import PIP_TARGET, Pin
from kernel_kiln.pins.pip import NO_CONSTRAINTS, pip_command
from kernel_kiln.util import KilnError
from kernel_kiln.util.process import run


def download_pinned_wheel(pin: Pin, folder: Path, mirrors: Mirrors) -> Path:
    # The hash makes pip pick the pinned file among the wheels of that release.
    requirement = folder / "requirement.txt"
    requirement.write_text(f"{pin['name']}=={pin['version']} --hash=sha256:{pin['sha256']}\n")
    command = [*pip_command(), "download", "--quiet", "--no-deps", "--disable-pip-version-check"]
    command += [*PIP_TARGET, "--dest", str(folder), "--requirement", str(requirement)]
    # With its temporary files in `folder`, their size shows pip's progress.
    env = os.environ | NO_CONSTRAINTS | {"TMPDIR": str(folder)}
    reasons = []
    for variables in _indexes_to_try(pin, mirrors):
        status, stdout, stderr = run(command, env=env | variables, timeout=None)
        if status == 0:
            return folder / pin["file"]
        reasons.append(_reason(stderr or stdout) or f"pip ended with status {status}")
    raise KilnError(
        f"cannot download {pin['file']}: {'; '.join(dict.fromkeys(reasons))}; check your network, "
        "and the indexes in pip's settings and in kiln.lock",
        "download-failed",
    )


def _indexes_to_try(pin: Pin, mirrors: Mirrors) -> Iterator[dict[str, str]]:
    """pip's variables for each attempt. `{}` leaves the user's own settings in force."""
    if mirrors.keys() & {"index-url", "extra-index-url", "find-links"}:
        own = pip_mirrors()
        has_main_index = own.keys() & {"index-url", "no-index"}
        if has_main_index:
            yield {}
        yield pip_variables(mirrors)
        if own and not has_main_index:
            yield {}
    else:
        yield {}
    if flavour := pin.get("flavour") or pin["version"].partition("+")[2]:
        yield pip_variables({"index-url": pin.get("index") or torch_index(flavour, mirrors)})


def _reason(output: str) -> str:
    """pip's first error, and its last warning, which has the cause if that was the network."""
    lines = output.splitlines()
    errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
    retries = [line.partition("broken by ")[2] for line in lines if "Retrying" in line]
    return " after ".join([*errors[:1], *retries[-1:]]) or output.strip()
