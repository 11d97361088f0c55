"""Draw the pictures of the tutorials, from the simulated examples in models/.

python benchmarks/doc_pictures.py
"""

import io
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

import cpdsl
from cpdsl.data.raman import raman_peak
from cpdsl.export.figures import sheet
from cpdsl.report.drawing import MISSING
from cpdsl.report.figures import figures

ROOT = Path(__file__).parents[1]
WIDE, NARROW = 1400, 700  # pixels
EEMS = 'tensor X(sample, emission, excitation) = load("eems/*.csv")'
RUNS = 'tensor X(run, time, wavelength) = load("data/runs/*.csv") | crop(time=4.05..4.95)'
CUT = f"{EEMS} | remove_scatter(rayleigh=15, raman=10)"


def model(tensor: str, rank: int = 3, more: str = "") -> cpdsl.Model:
    text = f"{tensor}\nX ~ cp(A, B, C, rank={rank}){more}\nA >= 0, B >= 0, C >= 0"
    return cpdsl.parse(text, folder=ROOT / "models")


def save(name: str, content: bytes, width: int = NARROW) -> None:
    picture = Image.open(io.BytesIO(content)).convert("RGB")
    picture.thumbnail((width, WIDE), Image.Resampling.LANCZOS)
    picture.quantize(200, dither=Image.Dither.NONE).save(ROOT / f"docs/images/{name}.png", optimize=True)


def landscapes(name: str, panels: dict, top: float | None = None, labels: dict | None = None) -> None:
    """Side by side, from 0 to `top`; or as residuals, each on its own scale. `labels` go on the first."""
    figure = Figure(figsize=(min(3.2 * len(panels), 10), 2.9), layout="constrained")
    for axes, (title, cells) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        up, across = cells.dims
        high = top or float(abs(cells).max())
        colours = {"cmap": "viridis", "vmin": 0} if top else {"cmap": "RdBu_r", "vmin": -high}
        axes.pcolormesh(cells[across], cells[up], cells, vmax=high, **colours)
        unit = {"time": "min"}.get(up, "nm")
        axes.set(title=title, xlabel=f"{across} (nm)", ylabel=f"{up} ({unit})", facecolor=MISSING)
    for text, (place, beside) in (labels or {}).items():
        style = {"color": "white", "arrowprops": {"arrowstyle": "->", "color": "white"}}
        figure.axes[0].annotate(text, place, beside, **style)
    figure.savefig(content := io.BytesIO(), dpi=140)
    save(name, content.getvalue(), WIDE)


def worst_residual(stated: cpdsl.Model):
    residuals = stated.prepare()["X"] - stated.fit().reconstruct("X")
    return residuals[int(np.nansum(residuals**2, axis=(1, 2)).argmax())]


def from_report(name: str, result: cpdsl.Result, figure: str) -> None:
    save(name, sheet("png", [next(each for each in figures(result) if each.name.startswith(figure))]))


def fluorescence() -> None:
    raw, cut = (model(tensor).prepare()["X"][0] for tensor in (EEMS, CUT))
    top = float(cut.max())
    labels = {"Rayleigh": ((368, 366), (355, 315)), "Raman": ((384, raman_peak(384)), (350, 520))}
    landscapes("eem-scatter", {"As read": raw, "After remove_scatter": cut}, top, labels)
    result = cpdsl.load(ROOT / "models/eem.cpd").fit()
    scores, emission, excitation = result.factors("X")
    parts = {
        f"{'+' if at else '≈'} component {at + 1}": cut.copy(
            data=scores[0, at] * np.outer(emission[:, at], excitation[:, at])
        )
        for at in range(3)
    }
    landscapes("eem-components", {"One sample": cut} | parts, top)
    from_report("eem-fingerprints", result, "fingerprints")
    save("rank-scan", sheet("png", [model(CUT).scan(ranks=range(1, 6)).figure()]))


def residuals() -> None:
    faults = {
        "A sound model": model(CUT),
        "Scatter left in": model(f"{EEMS} | remove_scatter(rayleigh=15)"),
        "A component too few": model(CUT, rank=2),
        "Peaks that shift": model(RUNS, more=" + baseline(time)"),
    }
    landscapes("residuals", {title: worst_residual(stated) for title, stated in faults.items()})


def calibration() -> None:
    stated = cpdsl.load(ROOT / "models/calibration.cpd")
    eems, result = stated.prepare()["X"], stated.fit()
    scores, emission, excitation = result.factors("X")
    at, unknown = scores[:8].sum(axis=0).argmin(), eems[8]
    interferent = unknown.copy(data=scores[8, at] * np.outer(emission[:, at], excitation[:, at]))
    panels = {"A standard": eems[0], "An unknown": unknown, "Its interferent, as fitted": interferent}
    landscapes("calibration-samples", panels, float(unknown.max()))
    from_report("calibration-lines", result, "calibration")


if __name__ == "__main__":
    with rc_context({"font.size": 9, "axes.titlesize": 10}):
        fluorescence()
        residuals()
        calibration()
