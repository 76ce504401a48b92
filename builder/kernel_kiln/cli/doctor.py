"""`kiln doctor`: show what a build would use, and what is wrong with it."""

import argparse
import json
import os


def add_doctor_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def doctor(arguments: argparse.Namespace) -> int:
    from kernel_kiln.doctor.examine import examine

    report = examine(arguments.dir, os.environ)
    text = json.dumps(report.as_json(), indent=2) if arguments.json else report.as_text()
    # A path need not be UTF-8.
    print(text.encode(errors="backslashreplace").decode())
    return int(report.verdict == "fault")
