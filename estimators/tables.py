"""Results as Markdown, ready for the docs."""

from collections.abc import Iterable, Sequence

import click


def print_table(title: str, header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table under a heading."""
    click.echo(f"## {title}\n")
    for cells in (header, ["---"] * len(header), *lines):
        click.echo(f"| {' | '.join(cells)} |")
    click.echo()
