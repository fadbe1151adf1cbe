"""Draws docs/speed.svg from the tables of docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
SHOWN = ("Launch", "Write,", "Read into", "Allocate", "Copy", "sum", "scan", "sort")
ROW = re.compile(r"^\| (.+?) \| .+? \| PyOpenCL [^*]+\*\*([\d.]+)x", re.MULTILINE)


def ratios_by_device():
    for section in (DOCS / "performance.md").read_text(encoding="utf-8").split("\n## "):
        rows = ROW.findall(section)
        if ratios := {work: float(ratio) for work, ratio in rows if work.startswith(SHOWN)}:
            yield section.partition("\n")[0], ratios


def draw(axes, device, ratios):
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.3g}x" for ratio in ratios.values()], padding=3, fontsize=8)
    axes.set(title=device, xscale="log", xlim=(0.15, 300), xlabel="PyOpenCL's time over ours")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.margins(y=0.01)
    axes.invert_yaxis()


if __name__ == "__main__":
    devices = dict(ratios_by_device())
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "clcommons"}
    figure, panels = plt.subplots(1, len(devices), figsize=(12, 8), squeeze=False, layout="tight")
    for axes, (device, ratios) in zip(panels[0], devices.items(), strict=True):
        draw(axes, device, ratios)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})
