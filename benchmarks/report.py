"""Writes a whole run's figures into docs/benchmarks.md, and draws their chart."""

import re

import matplotlib.pyplot as plt

from tests.support.docs import ROOT

PAGE = ROOT / "docs/benchmarks.md"
CHART = ROOT / "docs/images/benchmarks.svg"


def publish(figures):
    rows = ["| What | Result | Target | Measured |", "|---|---|---|---|"]
    for figure in figures:
        target = figure.target if figure.met else f"{figure.target}, **missed**"
        rows.append(
            f"| {figure.what} | {figure.value:.3g} {figure.unit} | {target} | {figure.detail} |"
        )
    table = "\n".join(rows) + "\n"
    page = re.sub(r"(?m)^\| What \|.*\n(\|.*\n)*", lambda _: table, PAGE.read_text("utf-8"))
    PAGE.write_text(page, "utf-8")
    draw([figure for figure in figures if figure.unit == "times as fast"])


def draw(figures):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "onhand", "font.size": 9})
    _, axes = plt.subplots(figsize=(10, 0.32 * len(figures) + 1), layout="constrained")
    for row, figure in enumerate(figures):
        color = "#2b8a3e" if figure.met and figure.value >= 1 else "#d9480f"
        axes.barh(row, figure.value - 1, left=1, height=0.6, color=color)
        end = max(figure.value, figure.at_least or 1), row
        axes.annotate(f"{figure.value:.2g}", end, (4, 0), textcoords="offset points", va="center")
        if figure.at_least:
            axes.vlines(figure.at_least, row - 0.4, row + 0.4, color="black")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(figures)), [figure.what for figure in figures])
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.set_xlabel("Times as fast as the peer. Black marks a target; orange, a miss or a loss.")
    axes.spines[["top", "right"]].set_visible(False)
    plt.savefig(CHART, metadata={"Date": None, "Creator": None})
