"""`kiln doctor`: show what a build would use, and what is wrong with it."""

import argparse
import os

from kernel_kiln.cli.answer import answering


def doctor(arguments: argparse.Namespace) -> int:
    from kernel_kiln.doctor.examine import examine

    with answering(arguments) as answer:
        report = examine(arguments.dir, os.environ)
        answer.facts |= report.as_json()
        answer.tell(report.as_text())
    return int(report.verdict == "fault")
