"""Writes the figures of the runs in benchmarks/results/ into docs/performance.md and README.md."""

import json
import statistics
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"
START, END = "<!-- figures -->", "<!-- /figures -->"

OURS, BEST = "clcommons", "PyOpenCL at its best"
PLAIN, PINNED = "plain PyOpenCL", "clcommons with pinned memory"
ARRAYS = "Arrays: "  # starts the title of a whole array program
HEAVY = "One call: "  # starts the title of a single function of the arrays
ARRAY_RIVALS = {BEST: "`pyopencl.array`", "CuPy": "CuPy", "jax.jit": "`jax.jit`", "NumPy": "NumPy"}

# Each row is a benchmark's title, a rival, and whether the README shows it too.
ROWS = [
    ("Launch, 4 arguments", BEST, True),
    ("Launch, 3 arrays and a number", BEST, False),
    ("Launch after an event, in-order", BEST, False),
    ("Launch and finish", BEST, False),
    ("Fill, 1 KiB", BEST, False),
    ("Copy, 1 KiB", BEST, True),
    ("Write, 1 KiB", BEST, False),
    ("Read a new array, 1 KiB", BEST, False),
    ("Map and unmap, 1 KiB", BEST, False),
    ("Write and read an image, 16²", BEST, False),
    ("Allocate 1 KiB, launch, release", BEST, False),
    ("Allocate, fill, launch and read, 1 thread", BEST, True),
    ("Allocate, fill, launch and read, 6 threads", BEST, True),
    ("Write, 3 MiB", BEST, False),
    ("Write, 256 MiB", BEST, True),
    ("Read a new array, 256 MiB", BEST, True),
    ("`2*x + y*x`, large array", BEST, False),
    ("Sum, large array", BEST, True),
    ("Sort, large array", BEST, True),
    ("First build and launch of a program", BEST, False),
    ("New process to first result", BEST, False),
    ("Launch, 4 arguments", PLAIN, True),
    ("Write, 256 MiB", PINNED, False),
]


def rounded(value):
    return f"{float(f'{value:.3g}'):g}"


def duration(seconds):
    units = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
    unit = next((unit for unit, size in units.items() if seconds >= size), "ns")
    return f"{rounded(seconds / units[unit])} {unit}"


def our_time(row):
    seconds = row["seconds"][OURS]
    rate = f", {rounded(row['nbytes'] / seconds / 1e9)} GB/s" if row["nbytes"] else ""
    return duration(seconds) + rate


def ratio(row, rival):
    return f"{row['seconds'][rival] / row['seconds'][OURS]:.2f}x"


def ratio_and_time(row, rival):
    return f"**{ratio(row, rival)}** ({our_time(row)})"


def table(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def every_figure(run):
    def cells(title, row):
        rivals = {
            name: f"{ratio(row, name)} ({duration(seconds)})"
            for name, seconds in row["seconds"].items()
            if name != OURS
        }
        best = rivals.pop(BEST, "")
        others = [f"{figure} {name}" for name, figure in rivals.items()]
        first = [f"first call {row['first call']} s"] if "first call" in row else []
        return title, our_time(row), best, "; ".join(others + first)

    return table(["Work", OURS, BEST, "Others"], [cells(*item) for item in run["rows"].items()])


def side_by_side(runs, rows, cell):
    return table(
        ["Work", *runs],
        [
            [title if rival == BEST else f"{title}, against {rival}"]
            + [cell(run["rows"][title], rival) for run in runs.values()]
            for title, rival, _ in rows
        ],
    )


def array_table(run):
    rows = {
        title.removeprefix(ARRAYS): row
        for title, row in run["rows"].items()
        if title.startswith(ARRAYS)
    }
    rivals = sorted({name for row in rows.values() for name in row["seconds"]} - {OURS})
    lines = [
        [title, our_time(row), f"{row['first call']} s"]
        + [ratio(row, rival) if rival in row["seconds"] else "" for rival in rivals]
        for title, row in rows.items()
    ]
    means = [f"**{array_mean(run, rival)}**" for rival in rivals]
    header = ["Program", OURS, "First call", *(ARRAY_RIVALS[rival] for rival in rivals)]
    return table(header, [*lines, ["**Geometric mean**", "", "", *means]])


def array_mean(run, rival):
    ratios = [
        row["seconds"][rival] / row["seconds"][OURS]
        for title, row in run["rows"].items()
        if title.startswith(ARRAYS) and rival in row["seconds"]
    ]
    return f"{statistics.geometric_mean(ratios):.2f}x" if ratios else ""


def heavy_table(runs):
    """Each run has one rival for these: CuPy or NumPy."""

    def cell(run, title):
        row = run["rows"].get(title)
        return "" if row is None else ratio_and_time(row, *(row["seconds"].keys() - {OURS}))

    titles = dict.fromkeys(title for run in runs.values() for title in run["rows"])
    rows = [
        [title.removeprefix(HEAVY), *(cell(run, title) for run in runs.values())]
        for title in titles
        if title.startswith(HEAVY)
    ]
    return table(["Function", *runs], rows)


def page(runs):
    def cells(name, run):
        versions = ", ".join(map(" ".join, run["versions"].items()))
        return name, run["device"], run["driver"], run["host"], versions, run["date"]

    heading = "Single functions of float32 arrays, against CuPy on a GPU and NumPy on a CPU:"
    header = ["Run", "Device", "Driver", "Host", "Versions", "Date"]
    machines = table(header, [cells(*item) for item in runs.items()])
    arrays = [
        f"Whole array programs on {name}:\n\n{array_table(run)}" for name, run in runs.items()
    ]
    return "\n\n".join(
        [side_by_side(runs, ROWS, ratio_and_time), *arrays, heading, heavy_table(runs), machines]
    )


def headlines(runs):
    arrays = [
        f"\n| Array programs, against {name} | "
        + " | ".join(array_mean(run, rival) for run in runs.values())
        + " |"
        for rival, name in ARRAY_RIVALS.items()
    ]
    return side_by_side(runs, [row for row in ROWS if row[-1]], ratio) + "".join(arrays)


def load_runs():
    """The saved runs by name, which is the heading of each one's column."""
    paths = sorted(RESULTS.glob("*.json"))
    runs = {path.stem: json.loads(path.read_text("utf-8")) for path in paths}
    if not runs:
        sys.exit(f"{RESULTS} has no run. Save one with `pytest benchmarks/ --save-as=NAME`.")
    for name, run in runs.items():
        if missing := sorted({title for title, *_ in ROWS} - run["rows"].keys()):
            sys.exit(f"The run {name} is not whole. It lacks: {'; '.join(missing)}")
    return runs


def write_between_markers(path, figures):
    before, _, rest = path.read_text("utf-8").partition(START)
    _, end, after = rest.partition(END)
    if end:
        path.write_text(f"{before}{START}\n\n{figures}\n\n{END}{after}", "utf-8")
    print(f"Wrote {path}" if end else f"Left {path}, which lacks {START} and {END}")


def main():
    runs = load_runs()
    write_between_markers(ROOT / "docs" / "performance.md", page(runs))
    write_between_markers(ROOT / "README.md", headlines(runs))


if __name__ == "__main__":
    main()
