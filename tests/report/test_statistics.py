import numpy as np
import pytest
from scipy import stats

from clrl.report.statistics import compare_pairs, estimate, holm, interval

SAMPLES = {name: np.random.default_rng(k).normal(k / 2, 1 + k, 8 + k) for k, name in enumerate("abc")}


@pytest.mark.parametrize("sample", SAMPLES.values())
def test_intervals_agree_with_scipy(sample):
    found = estimate(sample.tolist())
    for statistic, ours in [
        (np.mean, (found.mean, found.low, found.high)),
        (lambda x, axis=0: stats.trim_mean(x, 0.25, axis=axis), (found.iqm, found.iqm_low, found.iqm_high)),
    ]:
        direct = stats.bootstrap((sample,), statistic, method="percentile", rng=0).confidence_interval
        assert ours == pytest.approx((statistic(sample), *direct), abs=1e-12)


def test_a_band_is_the_interval_of_each_point():
    curves = np.random.default_rng(0).random((6, 4))
    assert pytest.approx(np.array([interval(point) for point in curves.T])) == interval(curves).T


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert estimate([-50, 1, 2, 90]).iqm == 1.5


def test_too_few_seeds_give_no_interval_and_no_test():
    few = estimate([0.2, None, 0.4])
    assert (few.mean, few.low, few.high, few.iqm_low, few.values) == (
        pytest.approx(0.3),
        None,
        None,
        None,
        [0.2, None, 0.4],
    )
    assert compare_pairs("final_performance", {"few": few, "many": estimate([1, 2, 3])}) == []
    assert estimate([None]).mean is None


def test_pairs_agree_with_scipy():
    estimates = {name: estimate(sample.tolist()) for name, sample in SAMPLES.items()}
    for pair, lower in zip(*(compare_pairs(m, estimates) for m in ("final_performance", "forgetting")), strict=True):
        first, second = SAMPLES[pair.first], SAMPLES[pair.second]
        chance = stats.mannwhitneyu(first, second).statistic / (len(first) * len(second))
        assert (pair.probability_of_improvement, lower.probability_of_improvement) == pytest.approx(
            (chance, 1 - chance)
        )
        assert pair.p_value == pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue)
        assert pair.corrected_p_value >= pair.p_value


def test_holm_by_hand():
    assert holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9])) == pytest.approx(
        [0.09, np.nan, 0.04, 0.09, 0.9], nan_ok=True
    )


@pytest.mark.filterwarnings("error")
def test_equal_values_are_a_tie_with_no_test():
    same = estimate([0.1] * 3)
    (pair,) = compare_pairs("forgetting", {"a": same, "b": estimate([0.1] * 7)})
    assert (same.low, same.high) == (same.mean, same.mean)
    assert (pair.probability_of_improvement, pair.p_value, pair.is_significant) == (0.5, None, False)
