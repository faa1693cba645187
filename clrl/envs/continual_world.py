"""Meta-World's tasks as Continual World (Wołczyk 2021) poses them. Importing this registers `ContinualWorld/` ids."""

from typing import Any

import gymnasium as gym
from metaworld.env_dict import ALL_V3_ENVIRONMENTS, ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE

_EPISODE_STEPS = 200


class _Episodes(gym.Wrapper):
    """The seed places the goal and the objects, and an episode that succeeds at any step is a success."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        # Meta-World has no public switch for a new goal in every episode.
        env._freeze_rand_vec, env.seeded_rand_vec = False, True
        self.observation_space = env.sawyer_observation_space
        self._won = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.unwrapped.seed(seed)  # type: ignore[attr-defined]
        self._won = False
        return super().reset()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        self._won |= bool(info["success"])
        return observation, reward, terminated, truncated, {**info, "success": self._won}


def _make(task: str, render_mode: str | None = None) -> gym.Env:
    kind: Any = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-goal-observable"]
    return _Episodes(kind(seed=0, render_mode=render_mode))


for _task in ALL_V3_ENVIRONMENTS:
    gym.register(
        f"ContinualWorld/{_task}", f"{__name__}:_make", max_episode_steps=_EPISODE_STEPS, kwargs={"task": _task}
    )
