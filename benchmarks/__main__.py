"""Measure every figure of the manual, and write its tables: ``python -m benchmarks``."""

import re
import subprocess
import sys
from pathlib import Path

import click

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"

# Each part's tables stand in the page between `<!-- part -->` and `<!-- end -->`.
PARTS = {
    "reencoding": ["benchmarks.link", sys.executable, "-m", "benchmarks.reencoding"],
    "validate": ["estimators.validate"],
    "speed": ["benchmarks.speed", "--figure=docs/figures/speed.png"],
    "keeping": ["benchmarks.keeping"],
    "protecting": ["benchmarks.protecting"],
    "fits": ["benchmarks.fits"],
    "crowd": ["benchmarks.crowd"],
    "study": ["estimators.study", "--brief"],
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def measure(parts: tuple[str, ...]) -> None:
    """Run these PARTS, or all of them, and put their tables into docs/benchmarks.md.

    Nothing else should be running. A part that fails keeps its old tables, and the rest go on.
    """
    failed = []
    for part in parts or PARTS:
        command = [sys.executable, "-m", *PARTS[part]]
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        click.echo(done.stdout)
        if done.returncode:
            failed.append(part)
        else:
            PAGE.write_text(with_tables(PAGE.read_text(), part, done.stdout))
    if failed:
        raise click.ClickException(f"These parts failed: {', '.join(failed)}.")


def with_tables(page: str, part: str, output: str) -> str:
    """Return the page with a part's tables replaced by those in its output."""
    tables = "\n".join(re.findall(r"(?:^\|.*\n)+", output, re.MULTILINE))
    before, start, rest = page.partition(f"<!-- {part} -->\n")
    return f"{before}{start}\n{tables}\n{rest[rest.index('<!-- end -->') :]}"


if __name__ == "__main__":
    measure()
