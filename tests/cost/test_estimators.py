"""The training command and the study on made-up rows, and the model on measured ones."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.metrics import r2_score

from dask_coded.cost import tuning
from dask_coded.cost.model import COLUMNS, LatencyModel
from estimators import importance
from estimators.dataset import MEASUREMENTS, Dataset
from estimators.methods import ERNESTS, PRIOR, UNTUNED, methods
from estimators.scores import cross_validate, regrets, relative_error
from estimators.study import study
from estimators.train import train


@pytest.fixture(autouse=True)
def fewer_fits(monkeypatch):
    monkeypatch.setattr(tuning, "FOLDS", 2)
    monkeypatch.setattr(importance, "_REPEATS", 2)


@pytest.fixture
def measurements(tmp_path):
    """Two plans for each of 20 products, whose times have Ernest-Multiply's form."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(20):
        sides, workers = rng.integers(100, 2000, 3), rng.choice([2, 4, 8])
        work = sides.prod() / workers
        product = dict(zip(("rows", "inner", "columns"), sides), family="square", workers=workers)
        product |= {"flops_per_core": work, "seconds": 0.1 + work / 1e9 + workers / 50}
        rows += [dict(zip(COLUMNS, rng.integers(1, 99, len(COLUMNS)))) | product for _ in range(2)]
    path = tmp_path / "measurements.csv"
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def run(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def test_training_writes_a_model_that_loads(measurements, tmp_path):
    run(train, "--measurements", measurements, "--output", tmp_path / "model.json")
    model = LatencyModel.from_dict(json.loads((tmp_path / "model.json").read_text()))
    data = Dataset.ours(measurements)
    np.testing.assert_allclose(model.predict(data.X, trees=True), data.seconds, rtol=0.02)


def test_the_study_prints_its_tables_and_plots(measurements, tmp_path):
    figure = tmp_path / "figures" / "plot.png"
    output = run(study, "--measurements", measurements, "--figure", figure, "--trials", 1).output
    assert all(output.count(f"| {name} |") >= 2 for name in methods(1))
    assert "| --- |\n| `flops_per_core` |" in output
    assert figure.read_bytes().startswith(b"\x89PNG")


def test_typos_in_public_tables_are_not_scored(tmp_path):
    shapes = np.random.default_rng(0).integers(100, 2000, (40, 3))
    table = np.column_stack([shapes, 5 + shapes.prod(axis=1) / 1e6])
    table[0, 0] = 77777
    np.savetxt(tmp_path / "table.csv", table, delimiter=",", header="lr,lc,rc,ms")
    output = run(study, "--public", tmp_path, "--typo", 77777, "--trials", 1).output
    assert "40 rows, 39 scored" in output
    assert f"| {PRIOR} | 1.000 |" in output


@pytest.mark.parametrize("command", [train, study])
def test_a_bad_cell_is_named(command, measurements):
    measurements.write_text(measurements.read_text() + "1,2,3\n")
    result = run(command, "--measurements", measurements)
    assert result.exit_code == 1
    assert "of measurement 41" in result.output


def test_ernest_recovers_its_own_form(measurements):
    data = Dataset.ours(measurements)
    element, multiply = (cross_validate(methods(1)[name], data) for name in ERNESTS)
    np.testing.assert_allclose(multiply, data.seconds)
    assert not np.allclose(element, data.seconds, rtol=0.1)


def test_measured_products_are_predicted_unseen(monkeypatch):
    monkeypatch.undo()  # all ten folds
    data = Dataset.ours(MEASUREMENTS)
    predicted = cross_validate(methods(1)[UNTUNED], data)
    assert r2_score(data.seconds, predicted) >= 0.95
    assert relative_error(data.seconds, predicted) <= 0.12


def test_regret_is_the_time_lost_to_the_best_plan():
    products = np.array([0, 0, 1, 1, 2, 2, 3])
    measured, predicted = np.array([1.0, 3, 2, 4, 2, 4, 9]), np.array([2.0, 1, 1, 2, 5, 5, 1])
    assert regrets(measured, predicted, products).tolist() == [2, 0, 0.5]
