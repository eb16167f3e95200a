"""Real faults for the workers of a local cluster, by signals. The demo shows them."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from typing import Self

from distributed import Client

from dask_coded.cli import throttle


class Faults:
    """Slow, freeze and kill workers that this process started. Leaving the block wakes them all.

    Enter it while the workers are healthy: it asks each for its process id.
    """

    def __init__(self, client: Client) -> None:
        self.pids: dict[str, int] = dict(sorted(client.run(os.getpid).items()))
        self._throttles: dict[str, subprocess.Popen[bytes]] = {}

    @property
    def workers(self) -> list[str]:
        return list(self.pids)

    def slow(self, worker: str, share: float = 0.05) -> None:
        """Let a worker run for only this share of the time."""
        self.wake(worker)
        command = [sys.executable, "-IS", throttle.__file__, str(self.pids[worker]), str(share)]
        os.kill(self.pids[worker], signal.SIGSTOP)
        # In a session of its own, Ctrl-C cannot end it before it has woken the worker.
        self._throttles[worker] = subprocess.Popen(
            command, stdin=subprocess.PIPE, start_new_session=True
        )

    def freeze(self, worker: str) -> None:
        self.slow(worker, share=0)

    def kill(self, worker: str) -> None:
        os.kill(self.pids.pop(worker), signal.SIGKILL)
        self.wake(worker)

    def wake(self, worker: str) -> None:
        if process := self._throttles.pop(worker, None):
            process.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for worker in list(self._throttles):
            self.wake(worker)
