"""Every metric against matrices worked by hand."""

import numpy as np
import pytest

from clrl import metrics


def life(scores, trained, inside=()):
    """Stretches of 100 steps. `inside` adds (task, step, score) evaluations to those at the boundaries."""
    scores = np.array(scores, float)
    boundaries = [100 * row for row in range(len(scores))]
    curves = []
    for task, column in enumerate(scores.T):
        points = sorted([*zip(boundaries, column, strict=True), *(point[1:] for point in inside if point[0] == task)])
        curves.append(metrics.Curve(*map(np.array, zip(*points, strict=True))))
    return metrics.Life(scores, trained, boundaries, curves)


THREE = life(
    [[0.1, 0.0, 0.2], [0.9, 0.2, 0.1], [0.5, 0.8, 0.4], [0.6, 0.7, 1.0]],
    [0, 1, 2],
    inside=[(0, 20, 0.9), (0, 110, 0.3), (1, 150, 0.0), (1, 210, 0.75)],
)


def test_three_tasks():
    assert metrics.compute(THREE, reference_auc=[0.5, 0.5, 0.6]) == pytest.approx(
        {
            "final_performance": (0.6 + 0.7 + 1.0) / 3,
            "forgetting": (0.3 + 0.1) / 2,
            "average_performance": (0.9 + 0.5 + 0.8 + 0.6 + 0.7 + 1.0) / 6,
            "forward_transfer": (0.2 + 0.1 + 0.4) / 3,
            "backward_transfer": (-0.4 - 0.3 - 0.1) / 3,
            "cumulative_gain": 0.9 / 3 + 0.5 / 3 + 0.6 / 3,
            "seen_performance": (0.9 + 0.65 + 2.3 / 3) / 3,
            "unseen_performance": (0.15 + 0.4) / 2,
            "harmonic_performance": (0.27 / 1.05 + 0.52 / 1.05) / 2,
            "zero_shot_transfer": (0.2 + 0.2) / 2,
            "learning_transfer": (0.32 / 0.5 - 0.25 / 0.5 + 0.1 / 0.4) / 3,
            "minimum_performance": (0.3 + 0.7) / 2,
            "worst_case_performance": 1.0 / 3 + 2 / 3 * 0.5,
            "stability_gap": (0.6 + 0.1) / 2,
        }
    )


def test_what_a_run_keeps_beside_its_metrics():
    assert metrics.auc(THREE) == pytest.approx([0.2 * 0.5 + 0.8 * 0.9, 0.5 * 0.1 + 0.5 * 0.4, 0.7])
    assert metrics.cumulative_gain(THREE.scores) == pytest.approx([0, 0.3, 1.4 / 3, 2 / 3])
    assert metrics.effects(THREE.scores)[1] == pytest.approx([-0.4, 0.6, 0.3])
    assert metrics.steps_to_threshold(THREE, 0.85) == [20, None, 100]


def test_with_cycles_backward_metrics_use_the_latest_stretch():
    found = metrics.compute(life([[0, 0], [0.6, 0.1], [0.2, 0.7], [0.9, 0.4], [0.8, 1.0]], [0, 1, 0, 1]))
    assert found["forgetting"] == pytest.approx(0.1)
    assert found["backward_transfer"] == pytest.approx((-0.4 - 0.3 - 0.1) / 3)
    assert found["forward_transfer"] == found["zero_shot_transfer"] == pytest.approx(0.1)
    assert found["average_performance"] == pytest.approx((0.6 + 0.9 + 1.3 + 1.8) / 7)
    assert found["minimum_performance"] == pytest.approx(0.8)
    assert found["learning_transfer"] is None


def defined(found):
    return {name for name, value in found.items() if value is not None}


def test_what_is_undefined_is_none():
    always = {"final_performance", "average_performance", "cumulative_gain", "seen_performance"}
    assert defined(metrics.compute(life([[0, 0], [1, 0.5]], [None]), [0.5, 0.5])) == always
    assert defined(metrics.compute(life([[0], [1]], [0]))) == always | {"worst_case_performance"}
    assert not defined(metrics.compute(life([[np.nan] * 2] * 3, [0, 1])))


def test_a_reference_near_1_is_not_divided_by():
    assert metrics.compute(life([[0.98], [0.98]], [0]), [1.0])["learning_transfer"] == pytest.approx(-0.4)


def test_a_life_under_way_counts_only_the_tasks_that_it_met():
    found = metrics.compute(life(THREE.scores[:3], [0, 1]))
    assert found["forgetting"] == pytest.approx(0.4)
    assert found["zero_shot_transfer"] == pytest.approx(0.2)
