"""From transitions to what PPO learns from."""

import numpy as np
import torch
from numba import njit

from clrl.agents.batch import Batch
from clrl.agents.networks import Network


@torch.no_grad()
def prepare_rollout(
    transitions: Batch, network: Network, n_envs: int, gae_lambda: float, reward_factors: np.ndarray | float = 1.0
) -> Batch:
    """A row for each choice, with its value, its advantage and its return."""
    rollout, count = transitions.states("choices", "log_probs"), len(transitions)
    # The next row's value serves, except where an episode or the rollout stops.
    stops = transitions.ends.clone()
    stops[-n_envs:] = True
    values = network.rollout_values(transitions, stops)
    rollout.values = values[:count]
    final_values = torch.zeros_like(rollout.values).masked_scatter_(stops, values[count:])
    chosen = transitions.where_chosen()
    rewards = (transitions.rewards + transitions.bonuses).float().cpu().numpy() * reward_factors
    columns = (transitions.discounts, stops, chosen, rollout.values, final_values)
    advantages = _estimate_advantages(n_envs, gae_lambda, rewards, *(column.cpu().numpy() for column in columns))
    rollout.advantages = torch.from_numpy(advantages).to(values.device)
    rollout.returns = rollout.advantages + rollout.values
    if not chosen.all():
        rollout = rollout[np.flatnonzero(chosen.cpu().numpy())]
    network.annotate(rollout)
    return rollout


@njit(cache=True)
def _estimate_advantages(
    n_envs: int,
    gae_lambda: float,
    rewards: np.ndarray,
    discounts: np.ndarray,
    stops: np.ndarray,
    chosen: np.ndarray,
    values: np.ndarray,
    final_values: np.ndarray,
) -> np.ndarray:
    """Generalised advantage estimation, semi-Markov: within a choice, rewards are only discounted."""
    advantages = np.empty_like(values)
    for row in range(len(values) - 1, -1, -1):
        after = row + n_envs
        if stops[row]:
            onward = final_values[row]
        else:
            onward = values[after] + (gae_lambda if chosen[after] else 1.0) * advantages[after]
        advantages[row] = rewards[row] + discounts[row] * onward - values[row]
    return advantages
