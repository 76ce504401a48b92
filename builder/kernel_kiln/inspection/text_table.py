"""A report as text."""

from itertools import groupby

from kernel_kiln.binary.cubin import Figures
from kernel_kiln.inspection.gpu_kernels import Report, Row

_HEADS = ["arch", *(name.replace("_", " ") for name in Figures._fields), ""]


def as_text(report: Report) -> str:
    rows = report["kernels"]
    widths = [max(map(len, column)) for column in zip(_HEADS, *map(_cells, rows), strict=True)]

    def aligned(cells: list[str]) -> str:
        figures = map(str.rjust, cells[:-1], widths)
        return "  ".join(["", *figures, cells[-1]]).rstrip()

    lines = [aligned(_HEADS)]
    for title, group in groupby(rows, key=_title):
        lines += [title, *(aligned(_cells(row)) for row in group)]
    lines += ["", _summary(report)]
    for row in rows:
        where = f"for {row['arch']} of {_title(row)}"
        if "ptx" in row:
            lines += ["", f"// PTX {where}", row["ptx"] or "// None: Kiln did not compile it."]
        if "sass" in row:
            lines += ["", f"// SASS {where}", row["sass"]]
    return "\n".join(lines)


def _title(row: Row) -> str:
    return f"{row['name']} in {row['source']}" if row["source"] else row["name"]


def _cells(row: Row) -> list[str]:
    now, before = row["figures"], row["before"]
    cells = []
    for name in Figures._fields:
        if now is None:
            cells.append("-")
        elif before and before[name] != now[name]:
            cells.append(f"{_shown(before[name])} -> {_shown(now[name])}")
        else:
            cells.append(_shown(now[name]))
    return [row["arch"], *cells, "" if row["change"] == "same" else row["change"] or ""]


def _shown(figure: int | None) -> str:
    return "?" if figure is None else str(figure)


def _summary(report: Report) -> str:
    changes = [row["change"] for row in report["kernels"]]
    if report["previous_id"] is None:
        return "no earlier build to compare with"
    counts = [f"{changes.count(c)} {c}" for c in ("changed", "new", "gone", "same") if c in changes]
    if lacking := dict.fromkeys(row["arch"] for row in report["kernels"] if not row["change"]):
        counts.append(f"that build had no code for {' '.join(lacking)}")
    return f"since {report['previous_id']}: {', '.join(counts)}"
