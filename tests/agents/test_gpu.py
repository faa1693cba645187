"""These need a GPU, and skip without one. The same plain torch is tested on the CPU beside each kernel."""

import pytest
import torch

import clrl
from clrl.agents import Batch
from clrl.config.files import presets
from tests.helpers import EMPTY, OBSTACLES, quick, started

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_the_same_weights_give_the_same_outputs():
    on_cpu, on_gpu = (started(device=device)[0].learner for device in ("cpu", "cuda"))
    states = on_gpu.collect(4)
    expected = on_cpu.network(Batch(observations=states.observations.cpu()))
    torch.testing.assert_close(on_gpu.network(states), expected, check_device=False)


@pytest.mark.parametrize("agent", presets("agents"))
def test_a_run_trains_on_the_gpu_and_loads_on_the_cpu(agent):
    result = quick([EMPTY, OBSTACLES], agent, device="cuda")
    assert clrl.evaluate("run", device="cuda").scores.tolist() == result.scores[-1].tolist()
    assert clrl.load("run", device="cpu").learner.weights.is_cpu
