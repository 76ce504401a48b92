"""`kiln report`."""

import argparse
import json
from pathlib import Path

from kernel_kiln.cli.answer import write
from kernel_kiln.verify.report.chart import require_chart, write_chart
from kernel_kiln.verify.report.report_file import read_whole_report, strict_json
from kernel_kiln.verify.report.table import describe_coverage, summary, table


def add_report_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("report", type=Path, metavar="REPORT", help="a file that `--report` wrote")
    add("--chart", type=Path, metavar="FILE", help="also draw it, as .svg or .png")
    add("--json", action="store_true", help="print the report's rows")
    parser.set_defaults(handler=show)


def show(arguments: argparse.Namespace) -> int:
    if arguments.chart:
        require_chart(arguments.chart)
    environment, rows, coverage = read_whole_report(arguments.report)
    closing = [coverage] if coverage else []
    if arguments.json:
        lines = [json.dumps(strict_json(row)) for row in (environment, *rows, *closing)]
    else:
        lines = [table(environment, rows), *map(describe_coverage, closing), summary(rows)]
    write("\n".join(lines))
    if arguments.chart:
        write_chart(arguments.chart, environment, rows)
    return 0
