"""What clrl knows of particular families of environments: their packages, and their score ranges."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym

from clrl.errors import InputError

# The extra that installs each package.
_EXTRAS = {
    "ale_py": "atari",
    "cv2": "atari",
    "metaworld": "metaworld",
    "minatar": "minatar",
    "mujoco": "mujoco",
    "imageio": "mujoco",
}
_OTHERS = {"Box2D": "gymnasium[box2d]", "networkx": "minigrid[wfc]"}

# For ids with no `reward_threshold`.
SCORE_RANGES: dict[str, tuple[float, float]] = {
    # Round figures for random play and for a good policy.
    "Pendulum-v1": (-1200, -150),
    "MinAtar/Asterix-v1": (0.5, 20),
    "MinAtar/Breakout-v1": (0.5, 20),
    "MinAtar/Freeway-v1": (0, 60),
    "MinAtar/Seaquest-v1": (0, 20),
    "MinAtar/SpaceInvaders-v1": (4, 80),
    # Random and human play, as in Wang et al. (2016).
    "ALE/BeamRider-v5": (363.9, 16926.5),
    "ALE/Hero-v5": (1027.0, 30826.4),
    "ALE/Krull-v5": (1598.0, 2665.5),
    "ALE/MsPacman-v5": (307.3, 6951.6),
    "ALE/SpaceInvaders-v5": (148.0, 1668.7),
    "ALE/StarGunner-v5": (664.0, 10250.0),
}


def register_family(name: str) -> None:
    """Import the optional package that an id belongs to, if it is one of those that we know."""
    if name.startswith("ALE/") or "NoFrameskip" in name:
        ale = importlib.import_module("ale_py")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Warning)
    elif name.startswith("ContinualWorld/"):
        importlib.import_module("clrl.envs.continual_world")
    elif name.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()


def mended(env: gym.Env) -> gym.Env:
    return _MinAtarEpisodes(env) if type(env.unwrapped).__module__ == "minatar.gym" else env


class _MinAtarEpisodes(gym.Wrapper):
    """MinAtar's sticky action outlives a reset, so an episode would not follow from its seed."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return super().reset(**options)


@contextmanager
def naming_missing_packages() -> Iterator[None]:
    try:
        yield
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        cause = error if isinstance(error, ImportError) else error.__cause__
        package = str(getattr(cause, "name", "")).partition(".")[0]
        if package in _EXTRAS:
            advice = f'In clrl\'s folder, run: pip install ".[{_EXTRAS[package]}]"'
        elif package in _OTHERS:
            advice = f'Run: pip install "{_OTHERS[package]}"'
        else:
            raise
        raise InputError(f"needs the package {package}, which is not installed. {advice}") from None
