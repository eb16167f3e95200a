"""Which cluster and which model a call plans for."""

import dask
import numpy as np
import pytest

import dask_coded as dc
from dask_coded.cost.model import COLUMNS, shipped_model
from dask_coded.cost.profiles import add_measurements
from dask_coded.planning.environment import Environment, cost_model
from dask_coded.planning.sizes import Cluster
from dask_coded.settings import DEFAULTS

MACHINE = {"workers": 4, "threads": 2, "cores": 8, "memory": 2e9, "bandwidth": 1e8, "hosts": 2}


def calibrate(count):
    rows = [dict.fromkeys(COLUMNS, n + 1) | {"seconds": n + 1} for n in range(count)]
    add_measurements(dask.config.get("coded.profile"), rows, name="lab", machine=MACHINE)


def test_a_profile_is_used_once_it_has_enough_measurements(profile_path):
    calibrate(5)
    with pytest.warns(dc.CodedWarning, match=r"holds 5 of the 10 .* calibrate"):
        assert cost_model() is shipped_model()
    calibrate(5)
    assert cost_model() is not shipped_model()


@pytest.mark.parametrize(
    "call",
    [
        lambda: dc.plan((9, 9), (9, 9)),
        lambda: dc.coded_matmul(np.eye(2), np.eye(2)),
        lambda: dc.encode(np.eye(2), stragglers=1) @ np.eye(2),
    ],
)
def test_a_profile_that_is_not_there_is_named(profile_path, call):
    with pytest.warns(dc.CodedWarning, match=r"default\.json, and there is no such file"):
        call()


def test_the_default_profile_need_not_be_there(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with dask.config.set({"coded.profile": DEFAULTS["coded"]["profile"]}):
        assert cost_model() is shipped_model()


def test_a_misspelt_setting_is_named():
    with dask.config.set({"coded.profil": "lab.json"}), pytest.warns(match="`coded.profil`"):
        dc.coded_matmul(np.eye(2), np.eye(2))


def test_workers_that_are_not_there_are_like_the_calibrated_ones(profile_path):
    calibrate(1)
    found = Environment.find(workers=8)
    assert found.cluster == Cluster(8, 2, 16, 2e9, 1e8, 4)
    assert not found.exists


def test_no_cluster_means_no_redundancy_unless_it_is_asked_for():
    assert (Environment.find().cluster.workers, Environment.find().stragglers) == (1, 0)
    assert Environment.find(stragglers=9).stragglers == 9


def test_the_bandwidth_setting_takes_units():
    with dask.config.set({"coded.bandwidth": "125 MB"}):
        assert Environment.find(workers=2).cluster.bandwidth == 125e6


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        *(("coded.bandwidth", bad) for bad in ("fast", "", 0, -5, [1], True)),
        *(("coded.max-tasks", bad) for bad in ("many", None, 0)),
        ("coded.profile", 5),
    ],
)
def test_a_bad_setting_is_named(setting, value):
    with dask.config.set({setting: value}), pytest.raises(dc.CodedError, match=setting):
        dc.coded_matmul(np.eye(2), np.eye(2), stragglers=1)
