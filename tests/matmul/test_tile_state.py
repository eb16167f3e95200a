"""A tile's policy, by examples and by drawn sequences of events."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

import dask_coded as dc
from dask_coded.backups.workers.judging import WorkerPhase
from dask_coded.coding.decoding import Goal
from dask_coded.coding.quorum import Quorum
from dask_coded.matmul.any_k.tile_state import (
    Event,
    ProductStatus,
    Progress,
    TilePhase,
    TileState,
    Verb,
)
from dask_coded.matmul.any_k.window import Window

HEALTHY, LATE, SLOW, PAUSED, FROZEN = WorkerPhase
QUORUM = Quorum(Goal(dc.Code(3, 2, 1, 8)))
SPARE = dict.fromkeys(range(8), ProductStatus(HEALTHY, Progress.SPARE))


def admitted(quorum=QUORUM, **options):
    tile = TileState(quorum, **options)
    for event in (Event.WANTED, Event.INPUTS_READY, Event.ADMITTED):
        tile.handle(event)
    return tile


def chosen(statuses, quorum=QUORUM, turn=0):
    tile = admitted(quorum, turn=turn)
    tile.review(statuses)
    return set(tile.chosen)


def test_tiles_take_turns_round_the_slots():
    uses = Counter(slot for turn in range(4) for slot in chosen(SPARE, turn=turn))
    assert uses == dict.fromkeys(range(8), 3)


def test_what_has_started_is_kept_whatever_the_turn():
    started = dict.fromkeys(range(6), ProductStatus(HEALTHY, Progress.STARTED, load=9))
    assert all(chosen(SPARE | started, turn=turn) == set(started) for turn in range(4))


def test_a_late_product_gets_the_least_loaded_spare():
    started = dict.fromkeys(range(6), ProductStatus(HEALTHY, Progress.STARTED))
    late, busy = (
        {2: ProductStatus(LATE, Progress.STARTED)},
        {6: ProductStatus(HEALTHY, Progress.SPARE, 1)},
    )
    assert chosen(SPARE | started | late | busy) == {0, 1, 3, 4, 5, 7}


def test_a_slow_worker_is_used_before_a_frozen_one():
    troubled = {
        slot: ProductStatus(each, Progress.SPARE)
        for slot, each in enumerate([FROZEN, SLOW, FROZEN])
    }
    assert chosen(SPARE | troubled) == {1, 3, 4, 5, 6, 7}


def test_too_few_products_fail_the_tile():
    ((verb, _),) = admitted().review({slot: SPARE[slot] for slot in range(5)})
    assert verb is Verb.FAIL


def test_a_weak_set_waits_for_one_more():
    done = dict.fromkeys(range(6), ProductStatus(HEALTHY, Progress.DONE))
    strict = Quorum(QUORUM.goal, headroom=0.99 * QUORUM.goal.amplification(tuple(done)))
    assert len(chosen(SPARE | done)) == 6
    assert len(chosen(SPARE | done, strict)) == 7


class World:
    """Carries out a tile's instructions, and checks each against the rules."""

    def __init__(self, code):
        self.quorum = Quorum(Goal(code))
        self.tile, self.slots = TileState(self.quorum), range(code.shards)
        self.phases = dict.fromkeys(self.slots, HEALTHY)
        self.running, self.done, self.failed = set(), set(), set()
        self.is_open = self.is_bound = self.has_failed = False

    def happen(self, what, slot=0, phase=HEALTHY):
        slot %= len(self.slots)
        if isinstance(what, Event):
            self._carry_out(self.tile.handle(what), over=what is Event.UNWANTED)
        elif what == "judge":
            self.phases[slot] = phase
        elif slot in self.running and not self.is_bound:
            (self.done.add if what == "finish" else self.done.discard)(slot)
            self.failed.update([slot] * (what == "fail"))
        self._carry_out(self.tile.review(self._progress()))
        self.tile.validate()
        assert self.tile.started == self.running
        assert self.is_open == (self.tile.phase is not TilePhase.RESTING)
        assert self.is_bound == (self.tile.phase is TilePhase.DECODING)

    def _progress(self):
        def progress(slot):
            started = Progress.STARTED if slot in self.running else Progress.SPARE
            return Progress.DONE if slot in self.done else started

        return {
            s: ProductStatus(self.phases[s], progress(s)) for s in set(self.slots) - self.failed
        }

    def _carry_out(self, instructions, over=False):
        for verb, slots in instructions:
            if verb in (Verb.START, Verb.BACK_UP):
                assert self.running.isdisjoint(slots)
                assert FROZEN not in map(self.phases.get, slots)
                self.running.update(slots)
            elif verb is Verb.STOP:
                assert over or self.is_bound, "an attempt was cancelled before another had finished"
                self.running -= set(slots)
                self.done -= set(slots)
            elif verb is Verb.BIND:
                assert set(slots) <= self.done - self.failed
                assert FROZEN not in map(self.phases.get, slots)
            elif verb is Verb.FAIL:
                assert not self.quorum.accepts(set(self.slots) - self.failed)
                self.has_failed = True
            self.is_bound = {Verb.BIND: True, Verb.UNBIND: False}.get(verb, self.is_bound)
            self.is_open = {Verb.OPEN: True, Verb.CLOSE: False}.get(verb, self.is_open)


_START = Event.WANTED, Event.INPUTS_READY, Event.ADMITTED
_WHATS = [*_START, Event.LOST, Event.UNWANTED, "fail", "lose", *["judge", "finish"] * 4]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from([dc.Code(1, 1, 1, 2), dc.Code(2, 1, 1, 4), dc.Code(3, 2, 1, 8)]),
    st.lists(
        st.tuples(st.sampled_from(_WHATS), st.integers(0, 7), st.sampled_from(WorkerPhase)),
        min_size=10,
        max_size=60,
    ),
)
def test_after_any_events_a_tile_is_decoded_or_rightly_fails(code, events):
    world = World(code)
    for event in [*((each,) for each in _START), *events, *((each,) for each in _START)]:
        world.happen(*event)
    for what in ("judge", "finish", "finish"):
        for slot in world.slots:
            world.happen(what, slot)
    assert world.is_bound or world.has_failed
    world.happen(Event.UNWANTED)
    assert not world.running


def test_the_window_admits_by_priority_and_passes_a_job_that_is_stuck():
    window = Window()
    for tile, job, priority in [("b", "first", 2), ("a", "first", 1), ("c", "second", 3)]:
        window.queue(tile, job, priority)
    assert window.admit(threads=1, stuck_since=0) == "a"
    window.weigh("a", "first", 4, now=10)
    assert window.admit(threads=1, stuck_since=9) is None
    assert window.admit(threads=1, stuck_since=11) == "c"
    window.weigh("a", "first", 0, now=12)
    assert window.admit(threads=1, stuck_since=11) == "b"
