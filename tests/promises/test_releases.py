"""What a release offered still works, and what it stored still opens. Each has a folder here."""

import inspect
import itertools
import json
import pickle
import shutil
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import dask_coded as dc
from dask_coded.cost.model import LatencyModel
from dask_coded.cost.profiles import add_measurements, load_profile
from dask_coded.planning.environment import cost_model
from tests.promises.record import interface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))
EMPTY = inspect.Parameter.empty
close = np.testing.assert_allclose


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def read(path):
    return json.loads(path.read_bytes())


def still_takes(old, new):
    """Whether each call that fits the ``old`` parameters means the same with the ``new`` ones."""
    if old is None or new is None:
        return old is None
    old, new = (inspect.signature(eval(f"lambda {text}: 0")).parameters for text in (old, new))
    by_position = [p for p in old.values() if p.kind < p.KEYWORD_ONLY]
    added = (new[name] for name in new.keys() - old.keys())
    places = zip(by_position, itertools.chain(new.values(), itertools.repeat(None)))
    return (
        all(now and now.kind <= now.VAR_POSITIONAL and _takes(now, was) for was, now in places)
        and all(name in new and old[name].default in (new[name].default, EMPTY) for name in old)
        and all(
            p.default is not EMPTY or p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in added
        )
    )


def _takes(now, was):
    """What lands in ``*more`` is for the function's own tests to check."""
    return now.name == was.name or now.kind == now.VAR_POSITIONAL


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("a, b=1, c=3, *, d=2, e=4", True),
        ("a=0, *more, b=1, d=2", True),
        ("a, c=3, b=1, *, d=2", False),
        ("a, *, b=1, d=2", False),
        ("a, b=1, *, d=5", False),
        ("a, b=1, *, d=2, e", False),
        ("a, b=1", False),
        (None, False),
    ],
)
def test_what_counts_as_a_break(new, kept):
    assert still_takes("a, b=1, *, d=2", new) is kept


def test_names_and_signatures(release):
    old, new = read(release / "interface.json")["calls"], interface()["calls"]
    assert old.keys() - new.keys() == set()
    assert [name for name in old if not still_takes(old[name], new[name])] == []


@pytest.mark.parametrize("part", ["bases", "commands"])
def test_errors_and_commands(release, part):
    old, new = read(release / "interface.json")[part], interface()[part]
    assert [(name, x) for name in old for x in old[name] if x not in new[name]] == []


def test_settings(release):
    """One that has gone has its upgrade step in the changelog."""
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    gone = read(release / "interface.json")["settings"].keys() - interface()["settings"].keys()
    assert [name for name in gone if f"`coded.{name}`" not in changelog] == []


def test_a_model(release):
    answers, model = (
        read(release / "answers.json"),
        LatencyModel.from_dict(read(release / "model.json")),
    )
    close(model.predict(answers["table"], trees=True), answers["model"])


@pytest.mark.oldest
def test_a_profile_opens_whole_plans_and_grows(release, profile_path):
    profile_path.parent.mkdir()
    shutil.copy(release / "profile.json", profile_path)
    answers, stored, profile = (
        read(release / "answers.json"),
        read(profile_path),
        load_profile(profile_path),
    )
    assert (profile.name, profile.price, profile.machine) == (
        stored["name"],
        stored["price"],
        stored["machine"],
    )
    assert list(profile.measurements) == stored["measurements"]
    close(cost_model().predict(answers["table"], trees=True), answers["profile"])

    calibrated = dc.plan((900, 900), (900, 900), workers=4).seconds
    with dask.config.set({"coded.profile": None}):
        assert dc.plan((900, 900), (900, 900), workers=4).seconds != calibrated
    rows = stored["measurements"]
    grown = add_measurements(profile_path, rows[:1], name="lab", machine=profile.machine)
    assert list(grown.measurements) == rows + rows[:1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_fitted_estimators(release):
    fits = pickle.loads((release / "estimators.pickle").read_bytes())
    assert len(fits) >= 4
    for model, attributes, x, answers in fits:
        assert [name for name in attributes if not hasattr(model, name)] == []
        assert clone(model).get_params() == model.get_params()
        frame = pd.DataFrame(x, columns=getattr(model, "feature_names_in_", None))
        for method, expected in answers.items():
            for given in frame, da.from_array(x, 5):
                close(getattr(model, method)(given), expected, atol=1e-9)
