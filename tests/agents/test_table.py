"""Every method, on every backend, with every kind of observation and action."""

import numpy as np
import pytest
import torch

import clrl
from clrl import InputError
from clrl.agents.registry import built_in
from tests.helpers import SETTINGS, quick, tiny, unlike_tasks


@pytest.mark.parametrize(("algorithm", "observations", "actions"), SETTINGS)
@pytest.mark.parametrize("name", built_in())
def test_a_method_trains_or_says_why_not(name, algorithm, observations, actions, tmp_path):
    tasks = unlike_tasks(observations, actions)
    if reason := built_in()[name].lacks(algorithm, actions == "continuous"):
        with pytest.raises(InputError, match=reason):
            quick(tasks, [name], steps=96, overrides=tiny(algorithm))
        assert not (tmp_path / "run").exists()
        return
    result = quick(tasks, [name], steps=96, overrides=tiny(algorithm))
    assert np.isfinite(result.scores).all() and result.steps >= 192
    before, after = (clrl.load("run", stretch=row, trust=True).network(1).actor for row in (0, None))
    assert not torch.equal(*(next(actor.parameters()) for actor in (before, after)))
    assert clrl.evaluate("run", tasks, trust=True).returns.tolist() == result.returns[-1].tolist()
