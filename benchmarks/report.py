"""Turn the samples of rebuilds.py into tables and a chart."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean, median

from tools import KILN, PEERS

# Seconds or megabytes, by kernel, case and tool.
Results = dict[str, dict[str, dict[str, list[float]]]]
FLOOR = "import setuptools"
MEMORY = "peak MB"


def speed_ups(results: Results) -> dict[str, dict[str, float]]:
    """The better peer's median over Kiln's, by case and kernel."""
    ratios: dict[str, dict[str, float]] = {}
    for kernel, cases in results.items():
        for case, samples in cases.items():
            # To the peers, a first edit is like any other.
            others = cases.get(case.removeprefix("first "), {})
            if KILN in samples and (peers := [median(others[p]) for p in PEERS if p in others]):
                ratios.setdefault(case, {})[kernel] = min(peers) / median(samples[KILN])
    return ratios


def tables(results: Results) -> str:
    lines = [f"| Case | Kernel | {KILN} | {' | '.join(PEERS)} | Ratio |", "|---" * 6 + "|"]
    for case, ratios in speed_ups(results).items():
        for kernel, ratio in ratios.items():
            cells = [_cell(results[kernel][case].get(tool, [])) for tool in (KILN, *PEERS)]
            lines.append(f"| {case} | {kernel} | {' | '.join(cells)} | {ratio:.2f} |")
        lines.append(f"| {case} | geometric mean | | | | {geometric_mean(ratios.values()):.2f} |")
    lines += ["", f"| Case | Kernel | Times `{FLOOR}` |", "|---|---|---|"]
    for kernel, cases in results.items():
        for case, samples in cases.items():
            if FLOOR in samples:
                ratio = median(samples[KILN]) / median(samples[FLOOR])
                lines.append(f"| {case} | {kernel} | {ratio:.2f} |")
    return "\n".join(lines)


def _cell(samples: list[float]) -> str:
    return f"{median(samples):.1f} (n={len(samples)})" if samples else ""


def draw(results: Results, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kiln"})
    ratios = {case: row for case, row in speed_ups(results).items() if MEMORY not in case}
    figure, axes = pyplot.subplots(figsize=(7, 3.6), layout="constrained")
    means = [geometric_mean(row.values()) for row in ratios.values()]
    axes.barh([f"{case}: {mean:.1f}x" for case, mean in zip(ratios, means, strict=True)], means)
    for index, row in enumerate(ratios.values()):
        axes.plot(list(row.values()), [index] * len(row), "k.")
    axes.axvline(1, color="grey")
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up over the faster peer (bar: geometric mean; dot: one kernel)")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    print(tables(results))
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
