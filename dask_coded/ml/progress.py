"""`Iterations` tells of a fit's progress, and warns if it stops short."""

from __future__ import annotations

import math
from dataclasses import dataclass

from sklearn.exceptions import ConvergenceWarning

from dask_coded.errors import warn

_WIDTH = 40  # as in Dask's bars


@dataclass
class Iterations:
    """A solver's count of iterations. Its bar runs over the digits from first error to goal."""

    solver: str
    limit: int
    remedy: str
    verbose: bool
    count: int = 0
    _first: float = 0.0

    def go_on(self, excess: float) -> bool:
        """Return whether to iterate again. ``excess`` is the error over what is tolerated."""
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

    def count_pass(self) -> None:
        """Count an iteration of one of SciPy's solvers, which do not tell their error."""
        self.count += 1
        if self.verbose:
            print(f"\r{self.solver}, iteration {self.count}", end="", flush=True)

    def give_up(self) -> None:
        """Warn that the solver has not converged."""
        failure = f"{self.solver} failed to converge after {self.count} iterations."
        warn(f"{failure} Raise {self.remedy}.", ConvergenceWarning)
