"""How much of PyTorch, and of a script, a folder serves."""

from kernel_kiln.util import plural, some_of
from kernel_kiln.verify.report.rows import Coverage
from kernel_kiln.verify.report.table import printable

_SHOWN = 12


def describe_coverage(coverage: Coverage) -> str:
    served, left = coverage["served"], coverage["left"]
    operators = {overload.partition(".")[0] for overload in served}
    total, overloads = coverage["operators"], plural(len(served), "overload")
    lines = [f"coverage: {len(operators)} of {total:,} ATen operators, in {overloads}"]
    lists = {
        "no sample for": coverage["unchecked"],
        "no implementation in": coverage["unimplemented"],
        "left to PyTorch": [f"{overload} ({cause})" for overload, cause in left.items()],
    }
    if (calls := coverage.get("script_calls")) is not None:
        ours = {name: count for name, count in calls.items() if name in served}
        theirs = {name: count for name, count in calls.items() if name not in served}
        lines.append(
            f"  the folder serves {len(ours)} of the script's {len(calls)} overloads, "
            f"and {sum(ours.values()):,} of its {sum(calls.values()):,} calls"
        )
        for heading, counts in (("served in the script", ours), ("not served in it", theirs)):
            lists[heading] = [f"{name} ({count:,})" for name, count in counts.items()]
    lines += [f"  {title}: {some_of(names, _SHOWN)}" for title, names in lists.items() if names]
    return "\n".join(map(printable, lines))
