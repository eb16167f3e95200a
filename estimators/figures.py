"""The study's plot."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from estimators.dataset import Dataset


def plot_predictions(data: Dataset, predictions: Mapping[str, np.ndarray], path: Path) -> None:
    """Predicted against measured times, with a panel for each estimator."""
    figure = Figure(figsize=(3.2 * len(predictions), 3.6), layout="constrained")
    panels = figure.subplots(1, len(predictions), sharex=True, sharey=True, squeeze=False)[0]
    limits = (data.seconds.min() / 2, data.seconds.max() * 2)
    for panel, (name, predicted) in zip(panels, predictions.items()):
        panel.plot(limits, limits, ":", color="grey")
        shown = np.clip(predicted, *limits)  # Wild and negative ones stay in sight, on the edge.
        for family in np.unique(data.families):
            members = data.families == family
            panel.scatter(
                data.seconds[members], shown[members], s=9, alpha=0.7, label=family, clip_on=False
            )
        panel.set(title=name, xscale="log", yscale="log", xlim=limits, ylim=limits)
        panel.set_xlabel("measured seconds")
    panels[0].set_ylabel("predicted seconds (held out)")
    panels[0].legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
