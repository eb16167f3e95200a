"""Record what a release offers and stores. Run it at that release, with a new folder's path."""

import dataclasses
import inspect
import json
import pickle
import pkgutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import dask_coded as dc
from dask_coded import ml
from dask_coded.cli import coded
from dask_coded.cost import LatencyRegressor
from dask_coded.cost.model import COLUMNS
from dask_coded.cost.profiles import add_measurements
from dask_coded.ml import PCA, LogisticRegression, Ridge, RidgeCV, TruncatedSVD

NAMES = [
    *(f"dask_coded:{name}" for name in dc.__all__),
    *(f"dask_coded.ml:{name}" for name in ml.__all__),
    *(f"dask_coded.xarray:{name}" for name in ("dot", "svd", "CodedDataArray")),
    *(f"dask_coded.linalg:{name}" for name in dc.linalg.__all__),
    "dask_coded.cost:LatencyRegressor",
]
# The accessor is reached through xarray, once our module is imported.
ACCESSOR = "xarray:DataArray.coded"
MADE_BY_USERS = {"Code", "LatencyRegressor", *ml.__all__}
OPERATORS = {"__matmul__", "__rmatmul__", "__getitem__"}
HOOKS = "to_dask_array", "_request"  # only Dask and scikit-learn call them


def parameters(function):
    """Its signature as text, without types."""
    bare = (p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values())
    return str(inspect.Signature(list(bare)))[1:-1]


def members(kind):
    """The parameters of each of our methods. None stands for an attribute, or Dask's method."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    ours = (base for base in kind.__mro__ if base.__module__.startswith("dask"))
    names = {*(field.name for field in fields), *(name for base in ours for name in vars(base))}
    found = {name: getattr(kind, name, None) for name in sorted(names) if is_public(name)}
    return {name: parameters(value) if is_ours(value) else None for name, value in found.items()}


def is_public(name):
    return name in OPERATORS or not (name.startswith("_") or name.endswith(HOOKS))


def is_ours(value):
    return inspect.isroutine(value) and value.__module__.startswith("dask_coded")


def interface():
    calls, bases = {}, {}
    for name in *NAMES, ACCESSOR:
        value = pkgutil.resolve_name(name)
        is_class = inspect.isclass(value)
        calls[name] = parameters(value) if not is_class or value.__name__ in MADE_BY_USERS else None
        if is_class:
            calls |= {f"{name}.{member}": text for member, text in members(value).items()}
        if is_class and issubclass(value, Exception):
            bases[name] = [
                b.__name__
                for b in value.__mro__
                if b.__module__ == "builtins" or b.__name__ in dc.__all__
            ]
    commands = {
        name: [opt for each in command.params for opt in each.opts]
        for name, command in coded.commands.items()
    }
    settings = yaml.safe_load(Path(dc.__file__).with_name("coded.yaml").read_bytes())["coded"]
    return {"calls": calls, "bases": bases, "commands": commands, "settings": settings}


def estimators(rng):
    """Each fitted, with its input, and what each of its methods gave for that."""
    X = pd.DataFrame(rng.normal(size=(12, 3)), columns=list("xyz"))
    shapes = rng.integers(100, 2000, (30, 3))
    fits = [
        (Ridge(0.5, stragglers=1).fit(X, rng.normal(size=(12, 2))), X, ["predict"]),
        (
            LogisticRegression(C=2).fit(X, list("abc") * 4),
            X,
            ["predict_proba", "decision_function"],
        ),
        (PCA(2, whiten=True, random_state=0).fit(X), X, ["transform"]),
        (RidgeCV((0.1, 1.0)).fit(X, rng.normal(size=12)), X, ["predict"]),
        (TruncatedSVD(2, random_state=0).fit(X), X, ["transform"]),
        (
            LatencyRegressor(n_estimators=5).fit(shapes, 1 + shapes.prod(axis=1) / 1e9),
            shapes,
            ["predict"],
        ),
    ]
    return [
        (model, list(vars(model)), np.asarray(x), {m: getattr(model, m)(x) for m in methods})
        for model, x, methods in fits
    ]


def record(folder):
    folder.mkdir()
    rng = np.random.default_rng(0)
    table = rng.integers(1, 1000, (12, len(COLUMNS))).tolist()
    rows = [dict(zip(COLUMNS, row), seconds=rng.uniform(1, 9)) for row in table]
    machine = {"workers": 4, "threads": 2, "cores": 8, "memory": 2e9, "bandwidth": 1e8, "hosts": 2}
    profile = add_measurements(folder / "profile.json", rows, name="lab", machine=machine, price=2)
    model = json.loads(Path(dc.__file__).with_name("cost").joinpath("shipped.json").read_bytes())
    answers = {
        "table": table,
        "profile": profile.model.predict(table, trees=True).tolist(),
        "model": type(profile.model).from_dict(model).predict(table, trees=True).tolist(),
    }
    (folder / "model.json").write_text(json.dumps(model) + "\n")
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")
    (folder / "interface.json").write_text(json.dumps(interface(), indent=1) + "\n")
    (folder / "estimators.pickle").write_bytes(pickle.dumps(estimators(rng)))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
