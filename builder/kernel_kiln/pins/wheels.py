"""Resolve and download wheels with pip, for the pinned Python, whatever Python runs this."""

import json
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from kernel_kiln.pins.mirrors import Mirrors, pip_mirrors, pip_variables, torch_index
from kernel_kiln.pins.pin import (
    GLIBC,
    PYTHON,
    SYSTEM,
    Pin,
    file_sha256,
    normal_name,
    pip_target,
    system_of,
)
from kernel_kiln.pins.pip import NO_CONSTRAINTS, pip_command, pip_import_path
from kernel_kiln.platforms import System
from kernel_kiln.util import KilnError, say
from kernel_kiln.util.process import capture, run

# --python-version and --platform choose wheels, but markers ask these functions (PEP 508).
_PIP_WITH_PINNED_MARKERS = f"""
import platform, runpy, sys
platform.python_version = lambda: "{PYTHON}.99"
platform.python_version_tuple = lambda: tuple("{PYTHON}.99".split("."))
platform.machine = lambda machine=sys.argv.pop(1): machine
sys.path[:0] = filter(None, [sys.argv.pop(1)])
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
_ANY_TORCH = "9999"


def resolve_wheels(
    specs: Sequence[str],
    *,
    beside: Iterable[Pin] = (),
    agreeing: Iterable[Pin] = (),
    options: Sequence[str] = (),
    system: System = SYSTEM,
) -> list[Pin]:
    """Pin `specs` and their needs. `beside` and `agreeing` fix versions; `beside` is left out."""
    say(f"resolving {' '.join(Path(spec).name for spec in specs)}")
    fixed = {pin["name"]: pin["version"] for pin in beside}
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        versions = fixed | {pin["name"]: pin["version"] for pin in agreeing}
        constraints.write_text("".join(f"{name}=={each}\n" for name, each in versions.items()))
        dry_run = ["install", "--dry-run", "--ignore-installed", "--report=-", f"--target={folder}"]
        report = _pip([*dry_run, *options], specs, {"PIP_CONSTRAINT": str(constraints)}, system)
    pins = []
    for item in json.loads(report)["install"]:
        url = urlsplit(item["download_info"]["url"])
        pin = Pin(
            registry="pypi",
            name=normal_name(item["metadata"]["name"]),
            version=item["metadata"]["version"],
            file=unquote(Path(url.path).name),
            sha256=item["download_info"]["archive_info"]["hashes"]["sha256"],
        )
        if pin["name"] not in fixed:
            if size := _size_at(url.geturl()):
                pin["size"] = size
            pins.append(pin)
    return sorted(pins, key=lambda pin: pin["name"])


def _size_at(url: str) -> int | None:
    """Only progress reports use it, so an index that wants pip's credentials may stay silent."""
    try:
        with urlopen(Request(url, method="HEAD"), timeout=10) as head:
            return int(head.headers.get("Content-Length", 0))
    except (OSError, ValueError):
        return None


def versions_of(name: str, settings: dict[str, str]) -> list[str]:
    """What the indexes in `settings` have for the pinned Python. An unreachable one has nothing."""
    quickly = {"PIP_RETRIES": "0", "PIP_DEFAULT_TIMEOUT": "15"}
    try:
        listing = _pip(["index", "versions", "--pre"], [name], settings | quickly)
    except KilnError:
        return []
    return listing.partition("Available versions:")[2].split("\n")[0].replace(",", " ").split()


def resolve_without_torch(
    specs: Sequence[str], beside: Iterable[Pin], agreeing: Iterable[Pin] = ()
) -> list[Pin]:
    """Each toolchain has Torch and Triton, so empty wheels satisfy any requirement on them."""
    with tempfile.TemporaryDirectory() as folder:
        beside = [*beside, *(_empty_wheel(Path(folder), name) for name in ("torch", "triton"))]
        options = [f"--find-links={folder}"]
        return resolve_wheels(specs, beside=beside, agreeing=agreeing, options=options)


def download_wheel(
    spec: str, folder: Path, index: str | None = None, system: System = SYSTEM
) -> Path:
    """Download the one wheel that `spec` chooses into the empty `folder`."""
    say(f"downloading {spec}")
    # pip knows no order among indexes, so the others must go.
    settings = pip_variables({"index-url": index}) if index else {}
    _pip(["download", "--no-deps", f"--dest={folder}"], [spec], settings, system)
    return next(folder.glob("*.whl"))


def pin_of_wheel(wheel: Path) -> Pin:
    name, version = wheel.name.split("-")[:2]
    return Pin(
        registry="pypi",
        name=normal_name(name),
        version=version,
        file=wheel.name,
        sha256=file_sha256(wheel),
        size=wheel.stat().st_size,
    )


def _pip(
    arguments: list[str], specs: Sequence[str], settings: dict[str, str], system: System = SYSTEM
) -> str:
    command = [sys.executable, "-P", "-c", _PIP_WITH_PINNED_MARKERS, system.machine]
    command += [pip_import_path(), *arguments]
    # `pip index` answers through its log.
    command += [] if arguments[0] == "index" else ["--quiet"]
    command += ["--disable-pip-version-check", *pip_target(system), "--", *specs]
    try:
        return capture(command, env=os.environ | NO_CONSTRAINTS | settings, timeout=None)
    except KilnError as error:
        reason = " ".join(re.findall(r"ERROR: (.*)", str(error))) or str(error)
        problem = (
            f"pip found no wheels of {' '.join(specs)} for Python {PYTHON} on {system.name} with "
            f"glibc {GLIBC}; check the name, the version and the index"
        )
        if "ResolutionImpossible" in reason:
            problem = (
                f"{' '.join(specs)} conflict with each other, or with Kiln's pins of kernels, "
                "numpy, pytest and what they need; ask for other versions"
            )
        raise KilnError(f"{problem}. pip said: {reason}", "cannot-resolve") from error


def _empty_wheel(folder: Path, name: str) -> Pin:
    wheel = folder / f"{name}-{_ANY_TORCH}-py3-none-any.whl"
    info = f"{name}-{_ANY_TORCH}.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {_ANY_TORCH}\n"
        archive.writestr(f"{info}/METADATA", metadata)
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return pin_of_wheel(wheel)


def download_pinned_wheel(pin: Pin, folder: Path, mirrors: Mirrors) -> Path:
    # The hash makes pip pick the pinned file among the wheels of that release.
    requirement = folder / "requirement.txt"
    requirement.write_text(f"{pin['name']}=={pin['version']} --hash=sha256:{pin['sha256']}\n")
    command = [*pip_command(), "download", "--quiet", "--no-deps", "--disable-pip-version-check"]
    command += pip_target(system_of(pin) or SYSTEM)
    command += ["--dest", str(folder), "--requirement", str(requirement)]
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
