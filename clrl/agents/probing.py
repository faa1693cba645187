"""Trying policies on the task in training, at the cost of its steps."""

from clrl.agents.learner import Learner
from clrl.agents.networks import Network

_CHUNK = 256


def probe(learner: Learner, candidates: list[Network], share: float) -> list[float]:
    """Each candidate's reward per episode, from fresh ones. Together they use `share` of the stretch.

    An episode that the probe cuts short counts with what it had by then.
    """
    n_envs, returns = learner.envs.num_envs, []
    n_steps = int(share * learner.stretch_steps) // (n_envs * len(candidates))
    for candidate in candidates:
        total, episodes = 0.0, n_envs
        for done in range(0, n_steps, _CHUNK):
            played = learner.collect(min(n_steps - done, _CHUNK), candidate)
            total, episodes = total + float(played.rewards.sum()), episodes + int(played.ends.sum())
        returns.append(total / episodes)
        learner.envs.reset()
    return returns
