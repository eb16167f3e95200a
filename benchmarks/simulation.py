"""A cluster too large to start, simulated.

The plan and its healthy time come from the planner, and every decision from the plugin's own
`policy`. The rest is a model: all products cost the same, transfers and the scheduler's work are
part of that cost, and busy workers share the cores equally. A product runs where one of its
inputs lies, which is made again for a spare only once that worker is slow or frozen.
"""

import itertools
import math
from collections import deque
from dataclasses import dataclass, field

from distributed.scheduler import heartbeat_interval

import dask_coded as dc
from dask_coded.backups.workers import judging
from dask_coded.backups.workers.judging import Pulse
from dask_coded.backups.workers.phases import Event, TilePhase, WorkerPhase
from dask_coded.backups.workers.watchdog import FROZEN, HEALTHY, SLOW, limits
from dask_coded.coding.decoding import Goal
from dask_coded.coding.quorum import Quorum
from dask_coded.matmul.any_k.tile_state import Progress, Prospect, TileState, Verb
from dask_coded.matmul.any_k.window import PRODUCTS_PER_THREAD


@dataclass(eq=False)
class Worker:
    speed: float = 1.0
    phase: WorkerPhase = HEALTHY
    queue: deque[tuple["Tile", int]] = field(default_factory=deque)
    done: float = 0.0  # of the product at the head of the queue
    since: float = 0.0  # when that one started


@dataclass(eq=False)
class Tile:
    state: TileState
    running: dict[int, Worker] = field(default_factory=dict)
    arrived: set[int] = field(default_factory=set)


def simulate(
    plan: dc.Plan, cores: int, speed: float = 1.0, moment: float = 0.0, slowness: float = 1.0
) -> float:
    """Seconds for the plan, if one busy worker drops to ``speed`` at this share of its time.

    ``slowness`` is that of the whole cluster, beside the one that the cost model knows.
    """
    seconds = slowness * plan.seconds
    return _Simulation(plan, cores, seconds).run(speed, moment * seconds)


class _Simulation:
    def __init__(self, plan: dc.Plan, cores: int, seconds: float) -> None:
        self.quorum, self.cores = Quorum(Goal(plan.code)), cores
        self.workers = [Worker() for _ in range(plan.workers)]
        count = math.prod(map(len, plan.chunks)) * len(plan._inner)
        self.waiting = deque(Tile(TileState(self.quorum, turn=turn)) for turn in range(count))
        self.active = set[Tile]()
        waves, rest = divmod(count * plan.code.threshold, plan.workers)
        turns = waves * max(1, plan.workers / cores) + (rest and max(1, rest / cores))
        self.cost = seconds / turns  # of a product, in seconds of a core
        self.step = min(0.025, self.cost / 50) if plan.workers < 100 else self.cost / 50
        self.durations: deque[float] = deque(maxlen=16)
        self.limits, self.heartbeat = limits(), heartbeat_interval(plan.workers)

    def run(self, speed: float, after: float) -> float:
        victim = None
        for tick in itertools.count():
            now = tick * self.step
            room = PRODUCTS_PER_THREAD * len(self.workers) // self.quorum.fewest
            while self.waiting and len(self.active) < max(1, room):
                self.active.add(tile := self.waiting.popleft())
                for event in (Event.WANTED, Event.FED, Event.ADMITTED):
                    tile.state.handle(event)
                self._advance(tile, now)
            if not self.active:
                break
            if victim is None and now >= after:
                victim = next(worker for worker in self.workers if worker.queue)
                victim.speed = speed
            self._work(now)
            if victim:
                self._judge(victim, now, now - after)
        return now

    def _share(self) -> float:
        """Of a core, for each busy worker."""
        return self.cores / max(self.cores, sum(each.speed for each in self.workers if each.queue))

    def _work(self, now: float) -> None:
        busy, share = [worker for worker in self.workers if worker.queue], self._share()
        for worker in busy:
            worker.done += self.step * share * worker.speed
            if worker.queue and worker.done >= self.cost:
                tile, slot = worker.queue.popleft()
                self.durations.append(now - worker.since)
                worker.done, worker.since = 0, now
                del tile.running[slot]
                tile.arrived.add(slot)
                self._advance(tile, now)

    def _judge(self, worker: Worker, now: float, struck: float) -> None:
        """On average, a fault strikes halfway between two heartbeats."""
        patience, silence = self.limits
        if worker.queue and (usual := judging.typical(self.durations)):
            worker.phase = max(worker.phase, judging.pace(now - worker.since, usual, patience))
        if not worker.speed and struck > silence + self.heartbeat / 2:
            worker.phase = FROZEN
        elif worker.speed and worker.phase < SLOW:
            afflicted = min(1, max(0, struck / self.heartbeat - 0.5))  # of the last pulse's span
            speed = 1 - afflicted * (1 - worker.speed)
            pulses = {each: Pulse(self.heartbeat, 1, 1) for each in self.workers}
            pulses[worker] = Pulse(self.heartbeat, 1 / speed, speed * self._share())
            worker.phase = max(worker.phase, SLOW if judging.starved(pulses, patience) else HEALTHY)
        for tile, _ in list(worker.queue) if worker.phase else ():
            self._advance(tile, now)

    def _advance(self, tile: Tile, now: float) -> None:
        prospects = {slot: self._prospect(tile, slot) for slot in self.quorum.order}
        for verb, slots in tile.state.review(prospects):
            for slot in slots:
                if verb in (Verb.START, Verb.BACK_UP):
                    worker = min(self.workers, key=lambda each: (each.phase, len(each.queue)))
                    worker.since = worker.since if worker.queue else now
                    worker.queue.append((tile, slot))
                    tile.running[slot] = worker
                elif verb is Verb.STOP and slot in tile.running:
                    self._stop(tile, slot, now)
        if tile.state.phase is TilePhase.DECODING:
            self.active.discard(tile)

    def _prospect(self, tile: Tile, slot: int) -> Prospect:
        if slot not in tile.running:
            return Prospect(HEALTHY, Progress.DONE if slot in tile.arrived else Progress.SPARE)
        phase = tile.running[slot].phase
        is_any_idle = phase is SLOW and not all(each.queue or each.phase for each in self.workers)
        return Prospect(phase if phase is FROZEN or is_any_idle else HEALTHY, Progress.STARTED)

    def _stop(self, tile: Tile, slot: int, now: float) -> None:
        worker = tile.running.pop(slot)
        if worker.queue[0] == (tile, slot):
            worker.done, worker.since = 0, now
        worker.queue.remove((tile, slot))
