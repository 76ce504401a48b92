"""Where the time of one nvcc compile went: by program, and by kernel template."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

from kernel_kiln.binary.symbols import demangled

_DEVICE_STEPS = ("cicc", "ptxas")
_STEP_NAMES = {"host": "host compiler", "preprocess": "preprocessor"}
# Quicker compiles get no list of templates, and only the longest of a list are shown.
_SLOW_SECONDS, _SHOWN = 2, 5
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)")


class TemplateTime(NamedTuple):
    name: str
    kernels: int
    seconds: float


class TimeSpent(TypedDict):
    """Seconds are added up over all cores."""

    steps: dict[str, float]
    templates: list[TemplateTime]


def time_spent(steps: Mapping[str, float], kernel_sizes: Sequence[Mapping[str, int]]) -> TimeSpent:
    """The compilers do not time each kernel, so their time is shared by the length of its PTX."""
    sizes: Counter[str] = Counter()
    for architecture in kernel_sizes:
        sizes.update(architecture)
    device = sum(steps.get(name, 0) for name in _DEVICE_STEPS)
    counts: Counter[str] = Counter()
    lengths: Counter[str] = Counter()
    if device >= _SLOW_SECONDS:
        for signature, size in zip(demangled(sizes), sizes.values(), strict=True):
            name = _template_of(signature)
            counts[name] += 1
            lengths[name] += size
    return TimeSpent(
        steps={_STEP_NAMES.get(name, name): round(time, 1) for name, time in steps.items()},
        templates=[
            TemplateTime(name, counts[name], round(device * length / sizes.total(), 1))
            for name, length in lengths.most_common()
        ],
    )


def describe(spent: TimeSpent) -> list[str]:
    if not spent["templates"]:
        return []
    steps = sorted(spent["steps"].items(), key=lambda step: -step[1])
    lines = ["time on all cores: " + ", ".join(f"{name} {time} s" for name, time in steps if time)]
    for name, kernels, seconds in spent["templates"][:_SHOWN]:
        lines.append(f"about {seconds} s for {name}, {kernels} kernel{'s' * (kernels > 1)}")
    if rest := spent["templates"][_SHOWN:]:
        lines.append(f"about {sum(each[2] for each in rest):.1f} s for {len(rest)} more templates")
    return lines


def _template_of(signature: str) -> str:
    """`void ns::scan<float, 4>(float*)` is an instance of `ns::scan`."""
    if signature.startswith("_Z"):
        # The demangler gives up on very long names. Each part of one starts with its length.
        parts, rest = [], signature.removeprefix("_Z").removeprefix("N")
        while length := re.match(r"\d+", rest):
            end = length.end() + int(length[0])
            parts.append(rest[length.end() : end])
            rest = rest[end:]
        return "::".join(parts) or signature[:40]
    signature, changes = signature.replace("(anonymous namespace)::", ""), 1
    while changes:
        signature, changes = _BRACKETS.subn("", signature)
    return signature.split()[-1]
