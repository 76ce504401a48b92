"""`kiln report`."""

import argparse
from pathlib import Path


def add_report_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("report", type=Path, metavar="REPORT", help="a file that `--report` wrote")
    add("--chart", type=Path, metavar="FILE", help="also draw it, as .svg or .png")
    parser.set_defaults(handler=show)


def show(arguments: argparse.Namespace) -> int:
    from kernel_kiln.verify.chart import require_chart, write_chart
    from kernel_kiln.verify.ops.coverage import describe_coverage
    from kernel_kiln.verify.report import read_whole_report
    from kernel_kiln.verify.table import summary, table

    if arguments.chart:
        require_chart(arguments.chart)
    environment, rows, coverage = read_whole_report(arguments.report)
    print(table(environment, rows))
    if coverage:
        print(describe_coverage(coverage))
    print(summary(rows))
    if arguments.chart:
        write_chart(arguments.chart, environment, rows)
    return 0
