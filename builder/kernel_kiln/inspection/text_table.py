"""An inspection as a table for the terminal."""

from itertools import groupby

from kernel_kiln.binary.cubin import ResourceUsage
from kernel_kiln.inspection.gpu_kernels import Inspection, KernelEntry

_HEADINGS = ["arch", *(name.replace("_", " ") for name in ResourceUsage._fields), ""]


def as_text(inspection: Inspection) -> str:
    rows = inspection["kernels"]
    columns = zip(_HEADINGS, *map(_cells, rows), strict=True)
    widths = [max(map(len, column)) for column in columns]

    def aligned(cells: list[str]) -> str:
        numbers = map(str.rjust, cells[:-1], widths)
        return "  ".join(["", *numbers, cells[-1]]).rstrip()

    lines = [aligned(_HEADINGS)]
    for title, group in groupby(rows, key=_title):
        lines += [title, *(aligned(_cells(row)) for row in group)]
    lines += ["", _summary(inspection)]
    for row in rows:
        where = f"for {row['arch']} of {_title(row)}"
        if "ptx" in row:
            absent = "// None: it comes from a library, or from a device link."
            lines += ["", f"// PTX {where}", row["ptx"] or absent]
        if "sass" in row:
            lines += ["", f"// SASS {where}", row["sass"]]
    return "\n".join(lines)


def _title(row: KernelEntry) -> str:
    return f"{row['name']} in {row['source']}" if row["source"] else row["name"]


def _cells(row: KernelEntry) -> list[str]:
    now, before = row["figures"], row["before"]
    cells = []
    for name in ResourceUsage._fields:
        if now is None:
            cells.append("-")
        elif before and before[name] != now[name]:
            cells.append(f"{_shown(before[name])} -> {_shown(now[name])}")
        else:
            cells.append(_shown(now[name]))
    change = row["change"] or ""
    return [row["arch"], *cells, "" if change == "same" else change]


def _shown(value: int | None) -> str:
    return "?" if value is None else str(value)


def _summary(inspection: Inspection) -> str:
    changes = [row["change"] for row in inspection["kernels"]]
    if inspection["previous_id"] is None:
        return "no earlier build to compare with"
    counts = [f"{changes.count(c)} {c}" for c in ("changed", "new", "gone", "same") if c in changes]
    if lacking := dict.fromkeys(k["arch"] for k in inspection["kernels"] if not k["change"]):
        counts.append(f"that build had no code for {' '.join(lacking)}")
    return f"since {inspection['previous_id']}: {', '.join(counts)}"
