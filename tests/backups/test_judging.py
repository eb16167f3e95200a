"""How workers are judged, and when their tasks get backups."""

from hypothesis import given, settings
from hypothesis import strategies as st

from dask_coded.backups.workers import judging
from dask_coded.backups.workers.judging import Limits, Pulse, Signs, WorkerPhase, WorkerRecord
from dask_coded.backups.workers.urgency import Attempt, Urgency, urgency_of

HEALTHY, LATE, SLOW, PAUSED, FROZEN = WorkerPhase
LIMITS = Limits(patience=0.1, silence=1.0)
seeded = settings(max_examples=100, derandomize=True, deadline=None)


def test_doubt_grows_with_the_delay():
    assert [judging.pace(stalled, 1, 0.1) for stalled in (3, 4, 5)] == [HEALTHY, LATE, SLOW]


def test_the_last_tasks_of_a_job_are_late_sooner():
    paces = [judging.pace(2, 1, 0.1, judging.leeway(busy / 8)) for busy in (1, 2, 3, 8)]
    assert paces == [LATE, LATE, HEALTHY, HEALTHY]


def test_jitter_in_short_tasks_casts_no_doubt():
    assert judging.pace(0.05, usual=0.001, patience=0.1) is HEALTHY


def test_a_busy_worker_is_not_a_starved_one():
    loops = {
        "a": (0.02, 0),
        "b": (0.02, 0.9),
        "c": (0.02, 0),
        "busy": (0.2, 1),
        "slow": (0.1, 0.04),
    }
    pulses = {name: Pulse(0.5, *each) for name, each in loops.items()}
    assert judging.starved(pulses, patience=0.1) == {"slow"}
    assert not judging.starved(pulses, patience=1)


def test_probation_ends_and_doubles_on_each_relapse():
    record, now, lengths = WorkerRecord(), 0.0, []
    for _ in range(6):
        record.observe(Signs(pace=SLOW), now)
        record.observe(Signs(), now + 1)
        assert record.phase is SLOW
        lengths.append(record.until - now)
        now = record.until
        record.observe(Signs(), now)
        assert record.phase is HEALTHY
    assert lengths == [2, 4, 8, 16, 32, 32]
    record.observe(Signs(pace=SLOW), now + 100)
    assert record.until == now + 102


_SIGNS = st.builds(Signs, st.booleans(), st.booleans(), st.sampled_from([HEALTHY, LATE, SLOW]))


@seeded
@given(st.lists(st.tuples(_SIGNS, st.floats(0, 5)), max_size=30))
def test_after_any_signs_the_phase_fits_the_last_and_a_well_worker_is_cleared(history):
    record, now = WorkerRecord(), 0.0
    for signs, pause in history:
        now += pause
        record.observe(signs, now)
        assert (record.phase is FROZEN) == signs.silent
        assert (record.phase is PAUSED) == (signs.paused and not signs.silent)
        assert record.phase >= signs.pace
    record.observe(Signs(), now + 33)
    assert record.phase is HEALTHY


_SECONDS = st.floats(0, 100)
_ATTEMPTS = st.builds(
    Attempt,
    st.sampled_from(WorkerPhase),
    _SECONDS,
    _SECONDS,
    *[st.booleans()] * 4,
    _SECONDS,
    st.integers(0, 2),
)


@seeded
@given(_ATTEMPTS)
def test_what_gets_a_backup(attempt):
    found = urgency_of(attempt, LIMITS)
    if found is Urgency.NOW:  # nothing but a freeze takes more than idle threads
        assert attempt.phase is FROZEN
    if attempt.phase is HEALTHY or (attempt.phase is PAUSED and attempt.executing):
        assert not found
    if attempt.has_killed and not attempt.ours and attempt.away < LIMITS.grace:
        assert not found
    assert (
        urgency_of(attempt._replace(seconds=attempt.seconds + 1, away=attempt.away + 1), LIMITS)
        >= found
    )
    assert urgency_of(attempt._replace(phase=FROZEN, away=1e3, seconds=1e3), LIMITS) is Urgency.NOW


def test_a_kind_of_task_that_beat_its_backup_gets_longer():
    frozen = Attempt(FROZEN, away=2, seconds=2)
    assert urgency_of(frozen, LIMITS) is Urgency.IF_IDLE
    assert not urgency_of(frozen._replace(needless=3), LIMITS)
    assert not urgency_of(frozen._replace(rank=1), LIMITS)
