import numpy as np
import pytest

from clrl import streams
from clrl.streams import Routing, Stream

ONLINE = [(50, 0.0), (100, 1.0), (110, 0.9), (120, 0.0), (130, 0.9), (140, 0.9), (150, 0.9), (200, 0.9), (300, 0.5)]
STREAM = Stream(
    boundaries=[0, 100, 200, 300, 400],
    trained=[0, 1, 0, 0],
    online=np.array([*ONLINE, (400, 1.0)]),
    believed=[0, 1, 1, 1],
    is_labelled=False,
    alarms=[30, 120, 170, 350],
    routing={0: Routing([1, 9], [0.2, 0.9]), 1: Routing([4, 6], [0.75, 0.8])},
)


def test_every_metric_by_hand():
    assert streams.compute(STREAM, 0.8) == pytest.approx(
        {
            "online_performance": (50 + 81 + 50 + 100) / 400,
            "recovery_steps": (50 + 100 + 100) / 3,
            "detection_delay": 20,
            "missed_boundaries": 1,
            "false_alarms": 3,
            "recognition_accuracy": 2 / 3,
            "routing_accuracy": (0.9 + 0.6) / 2,
            "routing_fitness": (0.9 + 1) / 2,
        }
    )
    assert streams.steps_to_recover(STREAM, 0.8) == [None, 50, None, 100]
    assert streams.detection_delays(STREAM) == [20, None]


def test_what_does_not_apply_is_none():
    told = STREAM._replace(is_labelled=True, alarms=None, routing={}, online=np.zeros((0, 2)))
    assert streams.compute(told, 0.8) == dict.fromkeys(streams.NAMES)
