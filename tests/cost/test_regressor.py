import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dask_coded.cost import LatencyRegressor
from dask_coded.cost.boosting import TreeSettings, boost, forest_of
from dask_coded.cost.features import SHAPE_FEATURES, features_of
from dask_coded.cost.tuning import folds_of
from dask_coded.errors import CodedValueError


def timings(count, seed=0, scale=1, cliff=1.0):
    """Shapes, true times and noisy times. Narrow products are `cliff` times slower."""
    rng = np.random.default_rng(seed)
    X = scale * np.exp(rng.uniform(np.log(100), np.log(4000), (count, 3)))
    lr, lc, rc = X.T
    true = (0.05 + lr * lc * rc / 1e9 + lr * rc / 1e7) * np.where(rc < 300, cliff, 1)
    return X, true, true * rng.lognormal(0, 0.03, count)


def errors(regressor, X, true):
    return np.abs(regressor.predict(X) / true - 1)


@parametrize_with_checks([LatencyRegressor()])
def test_is_a_scikit_learn_regressor(estimator, check):
    check(estimator)


def test_features_are_what_their_names_say():
    lr, lc, rc = 2, 3, 7
    expected = [eval(name, {"lr": lr, "lc": lc, "rc": rc}) for name in SHAPE_FEATURES]
    assert features_of(np.array([[lr, lc, rc, 11]])).tolist() == [[*expected, 11]]


@pytest.mark.parametrize("factor", [1e-3, 0.1, 10, 1e3])
@pytest.mark.parametrize("mistyped", ["time", "side"])
def test_two_typos_in_24_rows_do_not_matter(mistyped, factor):
    X, _, seconds = timings(24)
    (seconds if mistyped == "time" else X[:, 0])[:2] *= factor
    assert np.median(errors(LatencyRegressor().fit(X, seconds), *timings(200, 1)[:2])) < 0.05


def test_further_columns_enter_the_prior():
    X, true, _ = timings(60)
    tasks = np.random.default_rng(1).integers(1, 500, 60)
    regressor = LatencyRegressor().fit(np.column_stack([X, tasks]), true + 0.002 * tasks)
    assert regressor.predict([[100, 100, 100, 1e6]]) == pytest.approx(2000, rel=0.02)


def test_trees_learn_what_is_not_linear():
    X, _, seconds = timings(200, cliff=1.4)
    unseen = timings(200, 1, cliff=1.4)[:2]
    alone = errors(LatencyRegressor(n_estimators=0).fit(X, seconds), *unseen)
    assert errors(LatencyRegressor().fit(X, seconds), *unseen).mean() < alone.mean() / 2


def test_trees_fade_beyond_the_measurements():
    X, _, seconds = timings(200, cliff=1.4)
    both, alone = (LatencyRegressor(n_estimators=n).fit(X, seconds) for n in (100, 0))
    near = X[[np.argmax(both.predict(X) / alone.predict(X))]]
    far = near * [1, 1e5, 1]
    assert both.predict(near) > 1.1 * alone.predict(near)
    assert both.predict(far) == pytest.approx(alone.predict(far), rel=1e-3)


def test_extrapolates_to_a_thousand_times_the_work():
    X, _, seconds = timings(60)
    assert errors(LatencyRegressor().fit(X, seconds), *timings(50, 1, scale=10)[:2]).max() < 0.15


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_few_rows_leave_no_work_free(count):
    X, _, seconds = timings(count)
    regressor = LatencyRegressor(tune=True, trials=2).fit(X, seconds)
    assert errors(regressor, X, seconds).max() < 0.2
    assert regressor.predict([[0, 0, 0]]) > 0
    assert regressor.predict([[1e5, 1e5, 1e5]]) > 100 * seconds.max()


def test_the_unit_of_time_does_not_matter():
    X, _, seconds = timings(40)
    in_s, in_ms = (LatencyRegressor().fit(X, seconds * unit).predict(X) for unit in (1, 1000))
    np.testing.assert_allclose(in_ms, in_s * 1000, rtol=1e-4)


@pytest.mark.parametrize("depth", [1, 3, 6])
def test_the_forest_predicts_what_xgboost_does(depth):
    rng = np.random.default_rng(0)
    # Splits fall half way between even numbers, so odd ones are ties.
    seen, unseen = 2.0 * rng.integers(0, 9, (80, 4)), 1.0 * rng.integers(0, 20, (300, 4))
    booster = boost(seen, rng.normal(size=80), TreeSettings(30, depth, 0.3, 4, 0.8), seed=0)
    expected = booster.inplace_predict(unseen)
    np.testing.assert_allclose(forest_of(booster, depth).predict(unseen), expected, atol=1e-5)


def test_tuning_mends_poor_settings_and_repeats():
    X, _, seconds = timings(100, cliff=1.4)
    unseen = timings(200, 1, cliff=1.4)[:2]
    poor = LatencyRegressor(n_estimators=1).fit(X, seconds)
    tuned, again = (
        LatencyRegressor(n_estimators=1, tune=True, trials=4).fit(X, seconds) for _ in range(2)
    )
    assert errors(tuned, *unseen).mean() < 0.7 * errors(poor, *unseen).mean()
    assert tuned.settings_ == again.settings_


def test_folds_keep_groups_whole_and_test_each_row_once():
    groups = np.arange(90) % 23
    folds = folds_of(groups, seed=0)
    assert len(folds) == 10
    assert (sum(test for _, test in folds) == 1).all()
    assert not any(set(groups[train]) & set(groups[test]) for train, test in folds)


def test_a_time_of_zero_is_named():
    with pytest.raises(CodedValueError, match=r"y\[1\] is 0"):
        LatencyRegressor().fit([[1, 2, 3], [4, 5, 6]], [1, 0])


@pytest.mark.parametrize("bad", [{"max_depth": 0}, {"n_estimators": 1.5}, {"subsample": 2}])
def test_a_bad_setting_is_named(bad):
    with pytest.raises(CodedValueError, match=next(iter(bad))):
        LatencyRegressor(**bad).fit([[1, 2, 3]], [1])
