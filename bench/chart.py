"""Draws docs/performance.png from the ratios in the first table of docs/performance.md. It needs matplotlib."""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).resolve().parent.parent / "docs"
ROW = re.compile(r"^\| ([^|]+) \| ([^|]+) \| [^|]+ \| ([\d.]+)(?: \(([\d.]+) to ([\d.]+)\))? \|", re.M)

table = next(part for part in (DOCS / "performance.md").read_text().split("\n\n") if part.startswith("| Workload"))
rows = sorted(ROW.findall(table), key=lambda row: float(row[2]))
figure, axes = pyplot.subplots(figsize=(8, 0.8 + 0.24 * len(rows)), layout="constrained")
for place, (_, _, median, least, most) in enumerate(rows):
    ratio = float(median)
    axes.barh(place, ratio - 1, left=1, color="#2b7bba" if ratio >= 1 else "#d9622b")
    axes.plot([float(least or median), float(most or median)], [place, place], color="black", linewidth=1)
    axes.text(1.08 * max(float(most or median), 1), place, median, va="center", fontsize=8)
axes.set_yticks(range(len(rows)), [f"{row[0]}  ({row[1].strip('`')})" for row in rows], fontsize=8)
axes.set_xscale("log")
axes.set_xticks([0.25, 0.5, 1, 2, 4, 10, 100], ["0.25", "0.5", "1", "2", "4", "10", "100"])
axes.set_xlabel("Times as fast as the peer; for memory, times as small")
axes.margins(x=0.1, y=0.01)
axes.minorticks_off()
axes.axvline(1, color="black", linewidth=0.8)
figure.savefig(DOCS / "performance.png", dpi=110)
