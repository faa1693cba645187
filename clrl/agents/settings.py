"""What an agent file holds. Nothing here imports torch."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from clrl.agents.hyperparameters import BY_ALGORITHM, Hyperparameters
from clrl.envs.sequence import MAX_STRETCHES, Name
from clrl.settings import Count, NonNegative, Positive, Settings, Whole, given_fields


class Loosening(Settings):
    """Early in a stretch, a pull that lifts every action to `least_share` of the chance that uniform play gives.

    It is gone once the recent score has reached `fade_at`, or the share `until` of the stretch is done.
    """

    strength: NonNegative = 2.0
    least_share: Annotated[float, Field(gt=0, le=1)] = 0.35
    fade_at: Positive = 0.03
    until: Positive = 0.4


class Detection(Settings):
    """How an agent that is told no labels finds its own. Schedules run over `horizon` steps from each alarm."""

    detector: Literal["page-hinkley", "adwin", "none"] = "page-hinkley"
    threshold: Positive = 12.0
    horizon: Count = 200_000
    max_tasks: Annotated[Count, Field(le=MAX_STRETCHES)] = 100

    @model_validator(mode="wrap")
    @classmethod
    def _take_null_for_none(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        is_null = isinstance(given, dict) and given.get("detector", "") is None
        return validate(given | {"detector": "none"} if is_null else given)


class AgentConfig(Settings):
    """A backend and its methods. A method is a name, `{name: options}`, or a `Method` object.

    What is left out is decided when the tasks are known, by `defaults.suited`.
    """

    name: Name = "agent"
    description: str = ""
    algorithm: Literal["ppo", "recurrent-ppo", "dqn", "sac"] = "ppo"
    n_envs: Annotated[Count, Field(le=2**16)] = 64
    hyperparameters: SerializeAsAny[Hyperparameters] = Field(default_factory=dict, validate_default=True)
    pixels: bool = False
    mission_words: Annotated[Whole, Field(le=256)] = 0
    history: Annotated[Count, Field(le=64)] = 1
    task_input: bool | Literal["auto"] = False
    normalize_observations: bool = False
    normalize_rewards: bool = False
    replay_at_boundary: Literal["clear", "keep"] = "clear"
    advantage_floor: NonNegative = 0.02
    reset_values: bool = True
    loosening: Loosening = Field(default_factory=Loosening)
    blank_inputs: bool = False
    detection: Detection = Field(default_factory=Detection)
    methods: list[Any] = Field(default_factory=list)

    @field_validator("hyperparameters", mode="before")
    @classmethod
    def _read_as_the_algorithms(cls, given: Any, info: ValidationInfo) -> Any:
        if "algorithm" not in info.data:
            return {}
        return BY_ALGORITHM[info.data["algorithm"]].model_validate(given_fields(given))

    @field_validator("methods", mode="before")
    @classmethod
    def _list_methods(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return [{name: options} for name, options in given.items()]
        return [given] if isinstance(given, str) else given

    @field_validator("methods")
    @classmethod
    def _spell_out_methods(cls, methods: list[Any]) -> list[Any]:
        spelled = []
        for method in methods:
            if isinstance(method, str):
                method = {method: {}}
            elif isinstance(method, dict):
                if len(method) != 1 or not isinstance(options := next(iter(method.values())), dict | None):
                    raise ValueError(
                        f"a method is `name` or `name: {{option: value}}`, got {method!r:.80}. "
                        "Are its options indented under its name?"
                    )
                method = {str(next(iter(method))): options or {}}
            spelled.append(method)
        return spelled

    @model_validator(mode="after")
    def _check_rollout(self) -> Self:
        key, least = ("train_freq", 1) if self.algorithm in ("dqn", "sac") else ("n_steps", 2)
        if not least <= self.n_envs * getattr(self.hyperparameters, key) <= 2**24:
            raise ValueError(f"n_envs times {key} must be from {least} to {2**24:,}")
        return self
