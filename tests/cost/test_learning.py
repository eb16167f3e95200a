"""The cost model learns from use."""

import dask
import numpy as np
import pytest

import dask_coded as dc
from dask_coded.cost.model import COLUMNS, shipped_model
from dask_coded.cost.profiles import load_profile
from estimators.dataset import MEASUREMENTS, read_measurements
from tests.support.clusters import PATIENT
from tests.support.matrices import dense

A = dense(1, (300, 200))


def test_twenty_rows_carry_the_model_to_another_cluster():
    rows, model = read_measurements(MEASUREMENTS), shipped_model()
    table = np.array([[row[name] for name in COLUMNS] for row in rows])
    slow_tasks = 0.01 * table[:, COLUMNS.index("tasks")]
    truth = 3 * model.predict(table, trees=False) + slow_tasks
    seen = [{**row, "seconds": seconds} for row, seconds in zip(rows, truth)][::15][:20]
    errors = model.adapted(seen).predict(table, trees=True) / truth - 1
    assert np.median(np.abs(errors)) < 0.05


def test_a_plan_has_a_range():
    plan = dc.plan((4000, 4000), (4000, 4000), workers=8)
    low, high = plan.seconds_range
    assert low < plan.seconds < high
    assert "Expect" in repr(plan)


def test_finished_jobs_go_into_the_profile_only_if_asked(cluster, profile_path):
    with cluster.settings(PATIENT):
        with dask.config.set({"coded.profile": None}):
            dc.coded_matmul(A, A.T + 1).compute()
            before = dc.plan(A, A.T + 1)
        assert not profile_path.exists()
        with dask.config.set({"coded.learn": True}):
            for step in range(5):
                dc.coded_matmul(dense(step, A.shape), A.T + 1, chunks=-1).compute()
            dc.coded_matmul(A, A.T - 1, chunks=100)[0, 0].compute()  # only a part of its plan
            after = dc.plan(A, A.T + 1)
    profile = load_profile(profile_path)
    assert 1 <= len(profile.measurements) <= 3  # of one product, no more are kept
    assert {row["lr"] for row in profile.measurements} == {300}
    assert profile.machine["workers"] == 8
    assert after.seconds != before.seconds


def test_learning_needs_a_file(cluster):
    settings = {"coded.learn": True, "coded.profile": None}
    with dask.config.set(settings), pytest.raises(dc.CodedError, match=r"coded\.profile"):
        dc.plan(A, A.T)
