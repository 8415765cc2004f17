"""`python -m benchmarks.plot`: draws the wall times in the manual's tables."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

_DOCS = Path(__file__).parent.parent / "docs"
_ROW = re.compile(r"^\| `(\w+)` \| (CUDA|ROCm) \| ([\d.]+)[^|]*\| ([\d.]+)", re.MULTILINE)


def main() -> None:
    rows = _ROW.findall((_DOCS / "performance.md").read_text(encoding="utf-8"))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "hipext"})
    figure, axes = plt.subplots(figsize=(7, 0.3 * len(rows) + 1), layout="constrained")
    labels = [f"{case}, {vendor}" for case, vendor, *_ in rows]
    stock, hipext = ([float(row[column]) for row in rows] for column in (2, 3))
    axes.hlines(labels, hipext, stock, color="0.75", zorder=0)
    axes.scatter(stock, labels, label="torch's builder", color="0.4", marker="s")
    axes.scatter(hipext, labels, label="hipext")
    axes.set(xscale="log", xlabel="wall time in seconds")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.legend(loc="upper left")
    figure.savefig(_DOCS / "build-times.svg", metadata={"Date": None, "Creator": None})


main()
