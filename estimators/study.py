"""Compare latency estimators, as Son and Lee's paper does: ``python -m estimators.study``."""

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from sklearn.metrics import r2_score, root_mean_squared_error

from dask_coded.cost import LatencyRegressor
from dask_coded.cost.features import feature_names, term_names
from dask_coded.cost.model import COLUMNS
from estimators.dataset import MEASUREMENTS, Dataset
from estimators.figures import plot_predictions
from estimators.importance import prior_shares, split_importances, with_only
from estimators.methods import BOOSTING, ERNESTS, NNLS, TUNED, UNTUNED, Method, methods
from estimators.scores import cross_validate, regrets, relative_error
from estimators.tables import print_table

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "predicted-against-measured.png"


@click.command(context_settings={"show_default": True})
@click.option("--measurements", type=click.Path(path_type=Path), default=MEASUREMENTS)
@click.option("--figure", type=click.Path(path_type=Path), default=FIGURE)
@click.option(
    "--trials",
    type=click.IntRange(min=1),
    default=LatencyRegressor().trials,
    help="Settings that tuning tries in each fold.",
)
@click.option(
    "--public",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Score on this directory's CSV files instead: a header, then lr, lc, rc, milliseconds.",
)
@click.option(
    "--typo",
    type=int,
    multiple=True,
    help="A mistyped side in a public table. Its row is trained on, and not scored. Repeatable.",
)
@click.option("--brief", is_flag=True, help="Tune with five trials, and print only the accuracy.")
def study(
    measurements: Path,
    figure: Path,
    trials: int,
    public: Path | None,
    typo: tuple[int, ...],
    brief: bool,
) -> None:
    """Print the study as Markdown. Every error is on rows that fitting and tuning did not see."""
    compared = methods(min(trials, 5) if brief else trials)
    if public:
        paths = sorted(public.glob("*.csv"))
        if not paths:
            raise click.ClickException(f"There is no .csv file in {public}.")
        for path in paths:
            data = _load(Dataset.public, path)
            report_accuracy(path.name, data, compared, np.isin(data.sides, typo).sum(axis=1) == 0)
        return

    data = _load(Dataset.ours, measurements)
    predictions = report_accuracy("Accuracy", data, compared, np.full(len(data.seconds), True))
    if not brief:
        report_choices(data, predictions)
        report_features(data, compared)
    shown = (TUNED, BOOSTING, NNLS, ERNESTS[1])
    plot_predictions(data, {name: predictions[name] for name in shown}, figure)
    click.echo(f"Plotted predicted against measured times in {figure}.", err=True)


def report_accuracy(
    title: str, data: Dataset, compared: dict[str, Method], scored: np.ndarray
) -> dict[str, np.ndarray]:
    """Print each estimator's errors on the `scored` rows, and return its held-out predictions."""
    predictions, rmse, lines = {}, {}, []
    largest = data.largest_fifth()
    for name, method in compared.items():
        predictions[name] = cross_validate(method, data)
        pair = data.seconds[scored], predictions[name][scored]
        rmse[name] = root_mean_squared_error(*pair)
        beyond = data.seconds[largest & scored], method(data, ~largest, largest & scored)
        errors = f"{relative_error(*pair):.1%}", f"{relative_error(*beyond):.1%}"
        lines.append((name, f"{r2_score(*pair):.3f}", f"{rmse[name]:.3g}", *errors))
    print_table(
        f"{title} ({len(scored)} rows, {scored.sum()} scored, {len(set(data.products))} products)",
        ("estimator", "R²", "RMSE (s)", "median error", "the same, largest fifth held out"),
        lines,
    )
    for name in ERNESTS:
        click.echo(f"- Tuned RMSE against {name}'s: {rmse[TUNED] / rmse[name] - 1:+.0%}")
    click.echo()
    return predictions


def report_choices(data: Dataset, predictions: dict[str, np.ndarray]) -> None:
    """Print how much slower than the best plan each estimator's choice ran."""
    lost = {name: regrets(data.seconds, each, data.products) for name, each in predictions.items()}
    if count := len(lost[TUNED]):
        print_table(
            f"Time lost to the plan chosen ({count} products with several plans)",
            ("estimator", "median", "mean", "worst", "chose the best"),
            (
                [name, *(f"{x:.1%}" for x in (np.median(r), r.mean(), r.max(), np.mean(r == 0)))]
                for name, r in lost.items()
            ),
        )


def report_features(data: Dataset, compared: dict[str, Method]) -> None:
    """Print the features by importance, each with the accuracy of it and those above it."""
    names, importances = feature_names(COLUMNS), split_importances(data)
    shares = dict(zip(term_names(COLUMNS), prior_shares(data)))
    order = np.argsort(-importances.mean(axis=0))
    lines = []
    for count, feature in enumerate(order, 1):
        name, gains = names[feature], importances[:, feature]
        fewer = with_only(data, order[:count])
        theirs, ours = (cross_validate(compared[each], fewer) for each in (BOOSTING, UNTUNED))
        lines.append(
            (
                f"`{name}`",
                f"{gains.mean():.3f} ({gains.min():.3f} to {gains.max():.3f})",
                f"{shares[name]:.1%}" if name in shares else "",
                f"{r2_score(data.seconds, theirs):.3f}",
                f"{r2_score(data.seconds, ours):.3f}",
                f"{relative_error(data.seconds, ours):.1%}",
            )
        )
    so_far = f"R² so far, {BOOSTING}", f"R² so far, {UNTUNED}", "its median error"
    header = "feature", "importance in boosting", "share of the prior", *so_far
    print_table("Features, added in order of importance", header, lines)
    click.echo(f"The prior's constant has the other {shares['constant']:.1%}. ", nl=False)
    click.echo("The order comes from all the rows, so the first few scores are a little high.")


def _load(read: Callable[[Path], Dataset], path: Path) -> Dataset:
    try:
        return read(path)
    except (OSError, ValueError) as error:
        raise click.ClickException(f"Cannot study {path}: {error}") from error


if __name__ == "__main__":
    study()
