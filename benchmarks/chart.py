"""Draws the speed chart: `python benchmarks/chart.py OUT.svg RUN.json...`.

Each run comes from `pytest benchmarks/ --benchmark-json RUN.json`.
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

SHOWN = ("Launch", "Write,", "Read into", "Allocate", "Copy", "sum", "scan", "sort")


def draw(axes, run):
    rows = [entry["extra_info"] for entry in json.loads(Path(run).read_text())["benchmarks"]]
    ratios = {
        row["title"]: row["seconds"]["PyOpenCL"] / row["seconds"]["clcommons"]
        for row in rows
        if row["title"].startswith(SHOWN) and "PyOpenCL" in row["seconds"]
    }
    axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1)
    axes.set(title=rows[0]["device"], xscale="log", xlabel="PyOpenCL's time over ours")
    axes.invert_yaxis()


if __name__ == "__main__":
    picture, *runs = sys.argv[1:]
    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(1, len(runs), figsize=(12, 8), squeeze=False, layout="tight")
    for axes, run in zip(panels[0], runs, strict=True):
        draw(axes, run)
    figure.savefig(picture)
