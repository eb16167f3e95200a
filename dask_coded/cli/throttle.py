"""``python throttle.py PID SHARE``: let a process run for a share of the time, until input ends.

It is a process of its own so that its timing is free of the caller's GIL, and so that the target
is woken however the caller ends.
"""

import contextlib
import os
import select
import signal
import sys

_PERIOD = 0.1  # that of Linux's CPU quotas


def throttle(pid: int, share: float) -> None:
    with contextlib.suppress(ProcessLookupError):
        ended = False
        while not ended:
            os.kill(pid, signal.SIGSTOP)
            ended = bool(
                select.select([sys.stdin], [], [], _PERIOD * (1 - share) if share else None)[0]
            )
            os.kill(pid, signal.SIGCONT)
            select.select([sys.stdin], [], [], _PERIOD * share)


if __name__ == "__main__":
    throttle(int(sys.argv[1]), float(sys.argv[2]))
