"""`kiln verify`, `kiln bench` and `kiln profile`."""

import argparse
from pathlib import Path

from kernel_kiln.cli import run_options


def add_verify_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    run_options.add_selection_options(command)
    add("--limit", type=run_options.positive, metavar="N", help="workloads of each definition")
    expected = "what gives the expected outputs (default: %(default)s)"
    add("--compare-to", choices=("reference", "capture"), default="reference", help=expected)
    add("--sanitize", action="store_true", help="run under compute-sanitizer")
    run_options.add_check_options(command)
    command.set_defaults(compile=False, cold_l2=False, baseline=None, chart=None, traces=None)


def add_bench_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add_verify_options(command)
    add("--validation-only", action="store_true", help="time nothing, as `kiln verify`")
    add("--compile", action="store_true", help="time the reference under torch.compile too")
    add("--cold-l2", action="store_true", help="clear the cache before each call")
    add("--baseline", type=Path, metavar="REPORT", help="fail if slower than that, beyond noise")
    add("--chart", type=Path, metavar="FILE", help="draw the times, as .svg or .png")
    add("--traces", type=Path, metavar="FOLDER", help="add Trace evaluations to FOLDER/traces")


def add_profile_options(command: argparse.ArgumentParser) -> None:
    run_options.add_selection_options(command)
    run_options.add_device_options(command)
    where = "Nsight Compute's report (default: %(default)s)"
    command.add_argument("-o", "--output", type=Path, default="profile.ncu-rep", help=where)


def verify(arguments: argparse.Namespace) -> int:
    from kernel_kiln.verify.commands import check_folder

    return check_folder(arguments, timed=False)


def bench(arguments: argparse.Namespace) -> int:
    from kernel_kiln.verify.commands import check_folder

    return check_folder(arguments, timed=not arguments.validation_only)


def profile(arguments: argparse.Namespace) -> int:
    from kernel_kiln.verify.commands import profile_folder

    return profile_folder(arguments)
