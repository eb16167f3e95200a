from dask_coded.scheduling import suspicion
from dask_coded.scheduling.suspicion import Probation, Standing


def test_doubt_grows_with_the_delay():
    verdicts = [suspicion.by_task_time(stalled, usual=1, patience=0.1) for stalled in (2, 3, 5)]
    assert verdicts == [Standing.TRUSTED, Standing.DOUBTED, Standing.SLOW]


def test_jitter_in_short_tasks_casts_no_doubt():
    assert suspicion.by_task_time(0.05, usual=0.001, patience=0.1) == Standing.TRUSTED


def test_a_task_that_silenced_a_worker_gets_longer_on_the_next():
    assert suspicion.is_silent(5, allowed=1.5)
    assert not suspicion.is_silent(5, allowed=1.5, reruns=1)


def test_a_busy_worker_is_not_a_starved_one():
    loops = {"a": (0.02, 1), "b": (0.02, 90), "c": (0.02, 2), "busy": (0.2, 99), "slow": (0.1, 4)}
    assert suspicion.starved(loops) == {"slow"}


def test_probation_ends_and_doubles_on_each_relapse():
    probation, now, lengths = Probation(), 0.0, []
    for _ in range(6):
        probation.accuse(Standing.SLOW, now)
        assert probation.standing(now + 1) == Standing.SLOW
        lengths.append(probation.until - now)
        now = probation.until
        assert probation.standing(now) == Standing.TRUSTED
    assert lengths == [2, 4, 8, 16, 32, 32]
    probation.accuse(Standing.SLOW, now + 100)
    assert probation.standing(now + 103) == Standing.TRUSTED
