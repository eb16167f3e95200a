"""A cluster as users deploy it: `dask scheduler` and `dask worker`, each a fresh process."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import cloudpickle
import dask
from distributed import Client

from dask_coded.compat.cluster import schedulers_here
from tests.support.clusters import Cluster, until
from tests.support.watcher import Watcher

_ROOT = Path(__file__).parents[2]
_NUMBERS = itertools.count()


class _Command(subprocess.Popen):
    """``prelude`` is Python that runs first, to make a process unlike the others."""

    def __init__(self, *arguments, prelude=""):
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(_ROOT), os.environ.get("PYTHONPATH", "")]),
            "OPENBLAS_NUM_THREADS": "1",
            "DASK_INTERNAL_INHERIT_CONFIG": dask.config.serialize(
                {name: dask.config.get(name) for name in ("coded", "distributed")}
            ),
            "DASK_LOGGING__DISTRIBUTED": "critical",
        }
        program = f"{prelude}\nfrom distributed.cli.dask_{arguments[0]} import main\nmain()"
        command = ["-c", program, *arguments[1:]] if prelude else ["-m", "dask", *arguments]
        super().__init__([sys.executable, *command], env=environment)

    join = subprocess.Popen.wait


class Deployed(Cluster):
    """What a test passes to `ask` runs in the scheduler's process, and meets `_Inside` there."""

    def __reduce__(self):
        return _Inside, (self.pids,)

    @property
    def scheduler(self):
        import pytest

        pytest.skip("this test reaches into the scheduler's process")

    @property
    def workers(self):
        dead = {process.pid for process in self._processes if process.poll() is not None}
        return [worker for worker, pid in self.pids.items() if pid not in dead]

    def _start_worker(self, options):
        prelude, resources = options.pop("prelude", ""), options.pop("resources", {})
        options["resources"] = " ".join(f"{name}={count}" for name, count in resources.items())
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value]
        flags += ["--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        return _Command("worker", self.client.scheduler.address, *flags, prelude=prelude)

    def ask(self, question):
        answer = self.client.run_on_scheduler(
            lambda dask_scheduler: cloudpickle.dumps(question(dask_scheduler))
        )
        return cloudpickle.loads(answer)

    @contextlib.contextmanager
    def settings(self, settings):
        before = {name: dask.config.get(name) for name in settings}
        self.ask(lambda _: bool(dask.config.set(settings)))
        with dask.config.set(settings):
            yield
        self.ask(lambda _: bool(dask.config.set(before)))

    def wake(self, worker):
        super().wake(worker)
        if worker in self.workers:
            os.kill(self.pids[worker], signal.SIGCONT)

    def watch(self):
        name = f"watcher-{next(_NUMBERS)}"
        self.ask(lambda s: s.add_plugin(Watcher(s), name=name))
        return _FarWatcher(self, name)


class _Inside:
    def __init__(self, pids):
        (self.scheduler,), self.pids = schedulers_here(), pids
        self.plugin, self.workers = self.scheduler.plugins.get("dask-coded"), list(pids)

    def freeze(self, worker):
        os.kill(self.pids[worker], signal.SIGSTOP)

    def kill(self, worker):
        os.kill(self.pids[worker], signal.SIGKILL)


def _watcher(name):
    return schedulers_here()[0].plugins[name]


class _FarWatcher:
    def __init__(self, cluster, name):
        self._cluster, self._name = cluster, name

    def __reduce__(self):
        return _watcher, (self._name,)

    def __getattr__(self, name):
        if not hasattr(Watcher, name):
            return self._cluster.ask(lambda _: getattr(self, name))
        return lambda *a, **k: self._cluster.ask(lambda _: getattr(self, name)(*a, **k))


@contextlib.contextmanager
def start(prelude=""):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "scheduler.json")
        flags = "--host=127.0.0.1", "--port=0", "--dashboard-address=127.0.0.1:0", "--no-dashboard"
        with _Command("scheduler", *flags, f"--scheduler-file={file}", prelude=prelude) as process:
            try:
                until(lambda: file.exists() and file.read_text().endswith("}"))
                with Client(json.loads(file.read_text())["address"]) as client:
                    yield Deployed(client)
            finally:
                process.kill()
