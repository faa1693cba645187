"""What an agent file leaves out, by its algorithm and by the kind of spaces that it meets."""

import math
from collections.abc import Mapping
from typing import Any

from clrl.agents.settings import AgentConfig
from clrl.envs.adapters import Interface, Senses
from clrl.envs.sequence import Told
from clrl.envs.spaces import LARGE_PICTURE, TaskFacts
from clrl.errors import InputError
from clrl.settings import blaming, given_fields, laid_over

# Up to this many floats, an observation is small enough for narrow layers and a high learning rate.
_FEW_INPUTS = 8
_LARGEST_BUFFER_BYTES = 2**30
# Missions are given room in whole rows of a view.
_WORDS_IN_A_ROW = 7


def _falling(start: float, end: float) -> dict[str, float]:
    return {"start": start, "end": end}


_RELU = {"activation_fn": "relu", "ortho_init": False}

# Each row that applies is laid over those before it. A row applies if the agent has all of its traits.
_ROWS: list[tuple[set[str], dict[str, Any]]] = [
    ({"ppo", "vector"}, {"n_envs": 16, "batch_size": 256, "n_epochs": 8, "ent_coef": _falling(0.01, 0)}),
    ({"ppo", "continuous"}, {"n_steps": 128, "n_epochs": 10, "ent_coef": 0.0, "gae_lambda": 0.9}),
    ({"ppo", "continuous", "many inputs"}, {"learning_rate": _falling(5e-4, 5e-5), "gae_lambda": 0.95}),
    ({"ppo", "picture"}, {"learning_rate": _falling(5e-4, 1e-4), "batch_size": 256}),
    ({"ppo", "picture", "not MiniGrid"}, {"n_envs": 32, "ent_coef": 0.01}),
    ({"recurrent-ppo"}, {"policy_kwargs": {"net_arch": [64]}}),
    ({"dqn"}, {"n_envs": 32, "gradient_steps": 8, "policy_kwargs": _RELU}),
    # With one reward at an episode's end, values must start near 0, and a wasted step must cost more than their noise.
    (
        {"dqn", "MiniGrid"},
        {"gamma": 0.97, "n_steps": 5, "target_update_interval": 500, "learning_rate": _falling(7e-4, 2e-4)},
    ),
    ({"dqn", "MiniGrid"}, {"policy_kwargs": {"activation_fn": "tanh", "ortho_init": True}}),
    ({"dqn", "vector"}, {"n_envs": 16}),
    ({"dqn", "picture"}, {"n_envs": 16, "learning_rate": 2.5e-4, "batch_size": 64, "gradient_steps": 4}),
    ({"sac"}, {"n_envs": 8, "policy_kwargs": _RELU | {"net_arch": [256, 256]}}),
    ({"sac", "few inputs"}, {"learning_rate": 1e-3, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}),
    ({"picture"}, {"policy_kwargs": {"net_arch": [128], "activation_fn": "relu"}}),
    ({"picture", "small"}, {"policy_kwargs": {"features_extractor_kwargs": {"features_dim": 128}}}),
]


def senses_of(config: AgentConfig) -> Senses:
    return Senses(*(getattr(config, name) for name in Senses._fields))


def suited(config: AgentConfig, tasks: Mapping[str, TaskFacts], told: Told = "labels") -> AgentConfig:
    """The config with every setting decided."""
    longest = max(facts.mission_words for facts in tasks.values())
    words = {"mission_words": math.ceil(longest / _WORDS_IN_A_ROW) * _WORDS_IN_A_ROW}
    given = laid_over(words, given_fields(config))
    if config.task_input == "auto":
        likenesses = [likeness for facts in tasks.values() for likeness in facts.likenesses]
        given["task_input"] = told == "labels" and len(set(likenesses)) < len(likenesses)
    elif config.task_input and told != "labels":
        raise InputError(f"task_input needs the task labels, and the sequence has `told: {told}`")
    interface = Interface(tasks, senses_of(AgentConfig.model_validate(given)))
    _check_actions(config.algorithm, tasks)
    is_minigrid = all(facts.spaces.observation == "view" for facts in tasks.values())
    traits = _traits(config.algorithm, interface) | {"MiniGrid" if is_minigrid else "not MiniGrid"}
    chosen: dict[str, Any] = {}
    for needed, row in _ROWS:
        chosen = laid_over(chosen, row) if needed <= traits else chosen
    if config.algorithm in ("dqn", "sac"):
        space = interface.spaces.observation_space
        most = _LARGEST_BUFFER_BYTES // (2 * space.low.nbytes)
        chosen["buffer_size"] = min(type(config.hyperparameters).model_fields["buffer_size"].default, most)
    defaults = {key: chosen.pop(key) for key in list(chosen) if key in AgentConfig.model_fields} | {
        "hyperparameters": chosen,
        "normalize_observations": not is_minigrid,
        # SAC's temperature adapts to the rewards' scale, and would take long to follow a small one.
        "normalize_rewards": not is_minigrid and config.algorithm != "sac",
    }
    with blaming("agent"):
        decided = AgentConfig.model_validate(laid_over(defaults, given))
    return AgentConfig.model_validate(decided.model_dump(exclude={"methods"}) | {"methods": config.methods})


def _traits(algorithm: str, interface: Interface) -> set[str]:
    traits = {algorithm, algorithm.removeprefix("recurrent-"), interface.kind}
    traits.add("few inputs" if interface.kind == "vector" and interface.floats <= _FEW_INPUTS else "many inputs")
    if interface.spaces.continuous:
        traits.add("continuous")
    if min(interface.image[:2]) < LARGE_PICTURE:
        traits.add("small")
    return traits


def _check_actions(algorithm: str, tasks: Mapping[str, TaskFacts]) -> None:
    for name, facts in tasks.items():
        if algorithm == "dqn" and facts.spaces.continuous:
            raise InputError(f"dqn needs discrete actions, and those of {name} are continuous. Use ppo or sac")
        if algorithm == "sac" and not facts.spaces.continuous:
            raise InputError(f"sac needs continuous actions, and those of {name} are discrete. Use ppo or dqn")
        if algorithm == "sac" and any(None in bounds for bounds in facts.spaces.action_bounds):
            raise InputError(f"sac needs bounds on the actions, and {name} has none. Use ppo")
