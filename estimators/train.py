"""Train the latency model that ships in the package: ``python -m estimators.train``."""

import json
from pathlib import Path

import click

from dask_coded.cost.model import SHIPPED, LatencyModel
from estimators.dataset import MEASUREMENTS, read_measurements


@click.command(context_settings={"show_default": True})
@click.option("--measurements", type=click.Path(path_type=Path), default=MEASUREMENTS)
@click.option("--output", type=click.Path(path_type=Path), default=SHIPPED)
def train(measurements: Path, output: Path) -> None:
    """Tune and fit the model on every measurement, and write it as JSON."""
    try:
        rows = read_measurements(measurements)
        stored = LatencyModel.fit(rows, tune=True).to_dict()
    except (OSError, ValueError) as error:
        raise click.ClickException(f"Cannot train on {measurements}: {error}") from error
    size = output.write_text(json.dumps(stored, separators=(",", ":")) + "\n")
    click.echo(f"Fitted {len(rows)} measurements, and wrote {size / 1000:.0f} kB to {output}.")
    click.echo("The prior, in seconds for one unit of each term:")
    for term, coefficient in stored["prior"].items():
        click.echo(f"  {term:<18} {coefficient:.3g}")


if __name__ == "__main__":
    train()
