"""The Matplotlib style of the plot that `dntest history` draws."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, GREEN, VERMILION, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9"
GREY = "#8a8f98"
VERDICT_COLOURS = {"pass": GREEN, "inconclusive": ORANGE, "fail": VERMILION, "error": VERMILION}

STYLE = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "text.parse_math": False,
}


@contextmanager
def figure(path: Path, height: float, rows: int) -> Iterator[Any]:
    """Yield the axes of a new figure (an array of them if there are several), and save the figure afterwards."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A class's name in another script. The tables show it.
        drawn = Figure(figsize=(7.5, height), layout="constrained")
        yield drawn.subplots(rows)
        drawn.savefig(path, dpi=130, metadata={"Software": None} if path.suffix.lower() == ".png" else None)
