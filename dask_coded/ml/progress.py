"""How a fit tells of its progress, and of stopping short."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import distributed
from dask.delayed import Delayed
from dask.diagnostics import ProgressBar
from sklearn.exceptions import ConvergenceWarning

from dask_coded.errors import warn
from dask_coded.plugin import queries

_WIDTH = 40  # as in Dask's bars


def computed(total: Delayed) -> Any:
    """Under Dask's own bar."""
    if client := queries.current_client():
        future = client.compute(total)
        distributed.progress(future, notebook=False)
        print()
        return future.result()
    with ProgressBar():
        return total.compute()


@dataclass
class Iterations:
    """The bar runs over the digits between the first error and the goal."""

    solver: str
    limit: int
    remedy: str
    verbose: bool
    count: int = 0
    _first: float = 0.0

    def go_on(self, excess: float) -> bool:
        """``excess`` is the error, in units of what is tolerated."""
        self._first = max(self._first, excess)
        is_over = bool(excess <= 1) or self.count >= self.limit
        if self.verbose:
            share = 1 if excess <= 1 else 1 - math.log(excess) / math.log(self._first)
            bar = ("#" * round(_WIDTH * share)).ljust(_WIDTH)
            line = f"\r[{bar}] | {share:.0%} Converged | {self.solver}, iteration {self.count}"
            print(line, end="\n" * is_over, flush=True)
        if is_over and excess > 1:
            self.give_up()
        self.count += not is_over
        return not is_over

    def give_up(self) -> None:
        failure = f"{self.solver} failed to converge after {self.count} iterations."
        warn(f"{failure} Raise {self.remedy}.", ConvergenceWarning)
