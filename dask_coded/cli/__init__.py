"""This folder holds the ``dask coded`` commands.

This module declares each command's options. It leaves the work to the modules beside it: `race`
for ``demo``, `advice` for ``plan`` and ``advise``, and `calibration` for ``calibrate``. `clusters`
finds or starts the cluster for each. A `CodedError` ends a command with its message alone.

Every ``dask`` command imports this module, so each of ours imports what it needs when it runs.
"""

from __future__ import annotations

import contextlib
import json
import math
import re
from typing import Any

import click
import dask.config

from dask_coded.errors import CodedError

Shape = tuple[int, ...]


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CodedError as error:
            raise click.ClickException(str(error)) from error


def _shape(context: click.Context, parameter: click.Parameter, text: str) -> Shape:
    if not re.fullmatch(r"\d{1,12}([x×]\d{1,12})*", text.lower()):
        raise click.BadParameter(f"{text!r} is not a shape. Write one like 20000x4000, or 4000.")
    shape = tuple(map(int, re.split("[x×]", text.lower())))
    if math.prod(shape) > 2**56:
        raise click.BadParameter(f"{text} is too large for NumPy to index. Plan a part of it.")
    return shape


_A, _B = (click.argument(name, callback=_shape) for name in "ab")
_DTYPE = click.option("--dtype", default="float64", help="The type to multiply in.")
_STRAGGLERS = click.option(
    "--stragglers",
    type=click.IntRange(min=0),
    show_default="one in eight, from one to four",
    help="How many workers may fail.",
)
_PROFILE = click.option(
    "--profile",
    metavar="NAME",
    show_default="the setting coded.profile",
    help="A profile's name, or the path of its .json file.",
)
_ADDRESS = click.argument("address", required=False)
_FILE = click.option(
    "--scheduler-file",
    type=click.Path(exists=True, dir_okay=False),
    help="What `dask scheduler --scheduler-file` wrote, in place of ADDRESS.",
)


@click.group(cls=_Commands, context_settings={"show_default": True})
def coded() -> None:
    """Keep Dask's jobs going while workers are slow, frozen or dead."""


@coded.command("demo")
@click.option("--quick", is_flag=True, help="Use toy sizes, only to see that it all runs.")
def run_demo(quick: bool) -> None:
    """Race plain Dask on a local cluster whose workers fail.

    A worker is slowed, frozen and killed by signals.
    """
    from dask_coded.cli.demo import FULL, QUICK, run

    run(QUICK if quick else FULL)


@coded.command()
@_ADDRESS
@click.option(
    "--scheduler-file",
    type=click.Path(dir_okay=False),
    help="What `dask scheduler --scheduler-file` wrote, or is about to, in place of ADDRESS.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the whole record as JSON.")
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=5,
    help="How many seconds to try to connect.",
)
def status(address: str | None, scheduler_file: str | None, as_json: bool, timeout: int) -> None:
    """Show which workers are bad, and whether stored data is safe.

    ADDRESS is the scheduler's. Without it, Dask's setting scheduler-address is used. Certificates
    for TLS come from Dask's settings too.
    """
    from dask_coded.cli import clusters
    from dask_coded.monitoring import queries

    if scheduler_file:
        clusters.wait_for_file(scheduler_file, timeout)
    with clusters.connect(address, scheduler_file, timeout) as client:
        found = queries.status(client)
    click.echo(json.dumps(found.to_dict(), indent=2) if as_json else repr(found))


@coded.command()
@_A
@_B
@_ADDRESS
@_FILE
@click.option("--workers", type=click.IntRange(min=1), show_default="as found or calibrated, or 8")
@_STRAGGLERS
@_DTYPE
@_PROFILE
def plan(
    a: Shape,
    b: Shape,
    address: str | None,
    scheduler_file: str | None,
    workers: int | None,
    profile: str | None,
    **options: Any,
) -> None:
    """Show how shapes A and B would be multiplied, and how fast.

    With a scheduler's ADDRESS, or Dask's setting scheduler-address, the plan is for its workers.

    For example: dask coded plan 20000x4000 4000x20000 --workers 16
    """
    from dask_coded.cli import advice, clusters

    is_live = address or scheduler_file or dask.config.get("scheduler-address", None)
    with clusters.remote(address, scheduler_file) if is_live else contextlib.nullcontext():
        click.echo(advice.plan(a, b, profile, workers, **options))


@coded.command()
@_ADDRESS
@_FILE
@click.option("--seconds", type=click.IntRange(min=1), default=120, help="How long to measure.")
@click.option("--price", type=click.FloatRange(min=0), help="What one worker costs for an hour.")
@_PROFILE
def calibrate(
    address: str | None,
    scheduler_file: str | None,
    seconds: int,
    price: float | None,
    profile: str | None,
) -> None:
    """Time products on a cluster, so that plans fit it.

    ADDRESS is the scheduler's. Without it, Dask's setting scheduler-address is used, or else a
    local cluster is started. The cluster should be idle. Each run adds to the profile.
    """
    from dask_coded.cli import calibration

    calibration.run(address, scheduler_file, seconds, price, profile)


@coded.command()
@_A
@_B
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    multiple=True,
    show_default="from a quarter to four times as many as were calibrated",
    help="Repeatable.",
)
@_STRAGGLERS
@_DTYPE
@click.option(
    "--profile",
    metavar="NAME",
    multiple=True,
    show_default="all in the folder of coded.profile",
    help="A profile's name, or the path of its .json file. Repeatable.",
)
def advise(
    a: Shape,
    b: Shape,
    workers: tuple[int, ...],
    stragglers: int | None,
    dtype: str,
    profile: tuple[str, ...],
) -> None:
    """Rank calibrated clusters for shapes A and B, by time and by price.

    For example: dask coded advise 20000x4000 4000x20000
    """
    from dask_coded.cli import advice

    click.echo(advice.advise(a, b, profile, workers, stragglers=stragglers, dtype=dtype))
