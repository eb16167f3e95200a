"""Stored models, and the profiles that hold them."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from dask_coded.cost import model as model_module
from dask_coded.cost.measurements import table_of
from dask_coded.cost.model import COLUMNS, LatencyModel
from dask_coded.cost.profiles import add_measurements, load_profile
from dask_coded.errors import CodedValueError

MACHINE = {"workers": 4, "threads": 1, "cores": 2, "memory": 2e9, "bandwidth": 1e8}


def measured(count, seed=0):
    rng = np.random.default_rng(seed)
    rows = [dict(zip(COLUMNS, rng.integers(10, 1000, len(COLUMNS)))) for _ in range(count)]
    for row in rows:
        true = 0.1 + row["tasks"] / 500 + row["flops_per_core"] / 1000
        row["seconds"] = true * rng.lognormal(0, 0.05)
    return rows


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "profiles" / "lab.json"
    add_measurements(path, measured(20), name="lab", machine=MACHINE, price=0.5)
    return path


def test_a_model_survives_json_exactly():
    model, X = LatencyModel.fit(measured(60)), table_of(measured(200, 1), COLUMNS)
    again = LatencyModel.from_dict(json.loads(json.dumps(model.to_dict())))
    for trees in (True, False):
        np.testing.assert_array_equal(again.predict(X, trees=trees), model.predict(X, trees=trees))
    np.testing.assert_array_equal(again.extrapolates(X), model.extrapolates(X))
    assert (model.predict(X, trees=True) != model.predict(X, trees=False)).all()


def test_only_rows_outside_the_measurements_are_flagged(path):
    profile = load_profile(path)
    X = table_of(profile.measurements, COLUMNS)
    assert not profile.model.extrapolates(X).any()
    X[:2, COLUMNS.index("workers")] = 1, 5000
    assert np.flatnonzero(profile.model.extrapolates(X)).tolist() == [0, 1]


@pytest.mark.parametrize("X", [[[1, 2, 3]], [[-1] * len(COLUMNS)], [[np.nan] * len(COLUMNS)]])
def test_bad_features_are_refused(path, X):
    with pytest.raises(CodedValueError, match="X h"):
        load_profile(path).model.predict(X, trees=False)


def test_twenty_rows_give_a_useful_model(path):
    unseen = measured(200, 1)
    predicted = load_profile(path).model.predict(table_of(unseen, COLUMNS), trees=True)
    assert np.median(np.abs(predicted / [row["seconds"] for row in unseen] - 1)) < 0.08


def test_runs_add_up(path):
    before = load_profile(path)
    assert load_profile(str(path)) is before
    add_measurements(path, measured(5, 1), name="lab", machine=MACHINE | {"memory": None})
    after = load_profile(path)
    assert list(after.measurements) == measured(20) + measured(5, 1)
    assert (after.price, after.machine["memory"]) == (0.5, None)
    assert after.model.to_dict() == LatencyModel.fit(after.measurements).to_dict()


def test_loading_and_predicting_import_nothing_heavy(path):
    # The package's own __init__ is left out: what it imports is not this layer's doing.
    script = """if True:
        import importlib.util, sys
        spec = importlib.util.find_spec("dask_coded")
        sys.modules["dask_coded"] = importlib.util.module_from_spec(spec)
        from dask_coded.cost import design, profiles
        model = profiles.load_profile(sys.argv[1]).model
        model.predict([[50] * len(model.columns)], trees=True)
        print({"sklearn", "xgboost", "scipy", "dask"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"


def assert_refused_and_kept(path, message):
    content = path.read_bytes()
    with pytest.raises(CodedValueError, match=message) as raised:
        load_profile(path)
    assert str(path) in str(raised.value)
    assert "dask coded calibrate" in str(raised.value)
    with pytest.raises(CodedValueError, match=message):
        add_measurements(path, measured(3), name="lab", machine=MACHINE)
    assert path.read_bytes() == content


@pytest.mark.parametrize("content", [b"", b'{"version": 1, "na', b"[]", b"{}", b"\xff\x00\x81"])
def test_a_file_that_is_no_profile(path, content):
    path.write_bytes(content)
    assert_refused_and_kept(path, "is damaged")


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["version"], 2, "Upgrade"),
        (["model", "version"], 2, "Upgrade"),
        (["version"], "one", "version is 'one'"),
        (["name"], 7, "name must be"),
        (["price"], "0,5", "price must be"),
        (["machine"], [], "JSON objects"),
        (["machine", "cores"], 0, "`cores`"),
        (["measurements"], None, "is damaged"),
        (["measurements", 2], 1.0, "JSON objects"),
        (["measurements", 2, "tasks"], "many", "`tasks` of measurement 3"),
        *(
            (["measurements", 2, "seconds"], bad, "`seconds` of measurement 3")
            for bad in (0, -1, np.nan, np.inf, None)
        ),
        (["model"], {}, "'version' is missing"),
        (["model", "prior", "tasks"], -1, "not positive"),
        (["model", "low"], [1], "finite numbers"),
        (["model", "trees", "features", 0], 99, "does not exist"),
        (["model", "trees", "leaves", 0], np.nan, "finite numbers"),
    ],
)
def test_a_damaged_or_newer_profile(path, keys, value, message):
    part = stored = json.loads(path.read_text())
    for key in keys[:-1]:
        part = part[key]
    part[keys[-1]] = value
    path.write_text(json.dumps(stored))
    assert_refused_and_kept(path, message)


def test_a_failed_write_leaves_the_old_profile_and_no_litter(path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    content = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(CodedValueError, match="No space left"):
        add_measurements(path, measured(3), name="lab", machine=MACHINE)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("rows", [[], [{"seconds": 1}], [dict.fromkeys(COLUMNS, 1)]])
def test_bad_rows_write_nothing(tmp_path, rows):
    with pytest.raises(CodedValueError, match="measurement"):
        add_measurements(tmp_path / "new.json", rows, name="new", machine=MACHINE)
    assert not list(tmp_path.iterdir())


def test_a_missing_shipped_model_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(model_module, "SHIPPED", tmp_path / "shipped.json")
    with pytest.raises(CodedValueError, match="Reinstall"):
        model_module.shipped_model.__wrapped__()
