"""Draws the curves that learning.py gives on standard input. It runs in the peers' environment."""

import json
import math
import sys

import matplotlib.pyplot as plt
import numpy as np

plt.rcParams |= {"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "triga"}
plt.rcParams |= {"axes.spines.top": False, "axes.spines.right": False}
pairs = json.load(sys.stdin)
rows = math.ceil(len(pairs) / 4)
figure, panels = plt.subplots(rows, 4, figsize=(11, 1 + 2 * rows), layout="constrained")
for unused in panels.flat[len(pairs) :]:
    unused.remove()
for panel, pair in zip(panels.flat, pairs, strict=False):
    for (side, runs), colour in zip(pair["sides"].items(), ("#0072B2", "#D55E00"), strict=True):
        steps = pair["every"] * np.arange(1, len(runs[0]) + 1) / 1000
        panel.plot(steps, np.mean(runs, 0), color=colour, label=f"{side}, mean of {len(runs)} seeds")
        panel.fill_between(steps, np.min(runs, 0), np.max(runs, 0), color=colour, alpha=0.12, linewidth=0)
    panel.set_title(pair["title"], fontsize=9)
figure.supxlabel("Thousands of steps. The bands span the seeds.")
figure.supylabel("Evaluation return")
figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})
