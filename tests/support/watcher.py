"""See what a scheduler does, and strike at an exact moment, without the plugin's own records."""

from collections import Counter

from distributed import SchedulerPlugin

from dask_coded.backups.roles import Decode


class Watcher(SchedulerPlugin):
    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.reset()

    def reset(self):
        self.started = Counter()  # by key
        self.multiplied_on = set()  # workers
        self.backed_up_on = set()
        self.finished = Counter()  # by prefix
        self.decoded_from = set()  # the numbers of products that decodes have been given
        self.cancelled = set()  # first attempts that were ended before a backup had won
        self.transitions = 0  # to "processing" or "memory"
        self.victims = []
        self.disarm()

    def disarm(self):
        self._strikes = []

    def strike(self, fault, prefix, state, after=0):
        """Call ``fault(worker)`` as such a task enters ``state``, before the worker hears of it."""
        self._strikes.append([fault, prefix, state, after])

    def starts(self, prefix):
        return sum(count for key, count in self.started.items() if str(key[0]).startswith(prefix))

    def transition(self, key, start, finish, *args, **kwargs):
        ts = self.scheduler.tasks[key]
        if finish == "processing":
            self.started[key] += 1
            if ts.prefix.name == "coded-multiply":
                self.multiplied_on.add(ts.processing_on.address)
            elif ts.prefix.name == "coded-backup":
                self.backed_up_on.add(ts.processing_on.address)
            is_decode = isinstance(getattr(ts.run_spec, "func", None), Decode)
            if is_decode and ts.prefix.name in ("coded-decode", "coded-backup"):
                self.decoded_from.add(len(ts.dependencies))
        elif finish == "memory":
            self.finished[ts.prefix.name] += 1
        else:
            is_first = start == "processing" and self.started[key] == 1
            is_beaten = "dask-coded" in (ts.annotations or {})
            self.cancelled.update([key] * (is_first and not is_beaten))
            return
        self.transitions += 1
        worker = (ts.processing_on or next(iter(ts.who_has))).address
        for strike in self._strikes:
            fault, prefix, state, _ = strike
            if ts.prefix.name.startswith(prefix) and finish == state and worker not in self.victims:
                strike[3] -= 1
                if strike[3] < 0:
                    self._strikes.remove(strike)
                    self.victims.append(worker)
                    fault(worker)
                    return
