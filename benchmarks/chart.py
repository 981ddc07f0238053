"""The chart of engine.py's results."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

_TITLES = {"tccg": "Quantum chemistry", "ml": "Machine learning"}
_TITLES |= {"network": "Tensor networks", "memory": "Bound by memory"}


def draw(series: dict[str, dict[str, float]], groups: dict[str, str], file: Path) -> None:
    """Plot speed ratios by case, one panel for each group, in the order of the first series."""
    first = next(iter(series.values()))
    members = {
        group: sorted((case for case in first if groups[case] == group), key=first.__getitem__)
        for group in dict.fromkeys(groups.values())
    }
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    widths = [len(cases) + 4 for cases in members.values()]
    (panels,) = figure.subplots(1, len(members), sharey=True, width_ratios=widths, squeeze=False)
    for panel, (group, cases) in zip(panels, members.items(), strict=True):
        for (label, ratios), marker in zip(series.items(), "o.", strict=False):
            panel.plot([ratios[case] for case in cases], marker, markersize=5, label=label)
        panel.axhline(1, color="black", linewidth=0.8)
        panel.set(xticks=[], xlabel=_TITLES.get(group, group))
        panel.set_yscale("log", base=2)
        panel.yaxis.set_major_formatter("{x:g}")
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("einwire's speed over the peer")
    panels[0].legend(loc="upper left")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "einwire"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})
