"""What an agent file holds. Nothing here imports torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from clrl.envs.sequence import Name
from clrl.settings import Count, NonNegative, Positive, Settings, Share


class Linear(Settings):
    """A value that moves from `start` to `end` over each stretch."""

    start: NonNegative
    end: NonNegative


def _shape(given: Any) -> str:
    return "<keyed>" if isinstance(given, dict | Settings) else "<plain>"


Scheduled = Annotated[Annotated[NonNegative, Tag("<plain>")] | Annotated[Linear, Tag("<keyed>")], Discriminator(_shape)]
Widths = Annotated[list[Annotated[Count, Field(le=2**14)]], Field(max_length=64)]


class Towers(Settings):
    pi: Widths
    vf: Widths


class PolicyKwargs(Settings):
    net_arch: Annotated[
        Annotated[Widths, Tag("<plain>")] | Annotated[Towers, Tag("<keyed>")], Discriminator(_shape)
    ] = Field(default_factory=lambda: [64, 64])
    activation_fn: Literal["tanh", "relu"] = "tanh"
    ortho_init: bool = True

    @model_validator(mode="before")
    @classmethod
    def _name_activation(cls, given: Any) -> Any:
        """SB3 takes the class, and its users write `nn.ReLU`."""
        if isinstance(given, dict) and (activation := given.get("activation_fn")):
            name = getattr(activation, "__name__", str(activation))
            return {**given, "activation_fn": name.rpartition(".")[2].lower()}
        return given

    @property
    def towers(self) -> Towers:
        widths = self.net_arch
        return widths if isinstance(widths, Towers) else Towers(pi=widths, vf=widths)


class Hyperparameters(Settings):
    """SB3's names and meanings. Schedules run over each stretch."""

    learning_rate: Scheduled = Field(default_factory=lambda: Linear(start=1.5e-3, end=2e-4))
    n_steps: Count = 32
    batch_size: Annotated[Count, Field(ge=2)] = 512
    n_epochs: Count = 4
    gamma: Share = 0.99
    gae_lambda: Share = 0.95
    clip_range: Scheduled = 0.2
    clip_range_vf: Positive | None = None
    normalize_advantage: bool = True
    ent_coef: Scheduled = Field(default_factory=lambda: Linear(start=0.04, end=0.01))
    vf_coef: NonNegative = 0.5
    max_grad_norm: Positive = 0.5
    target_kl: Positive | None = None
    policy_kwargs: PolicyKwargs = Field(default_factory=PolicyKwargs)


class Loosening(Settings):
    """Early in a stretch, a pull that lifts every action to `least_share` of the chance that uniform play gives.

    It is gone once the recent score has reached `fade_at`, or the share `until` of the stretch is done.
    """

    strength: NonNegative = 2.0
    least_share: Annotated[float, Field(gt=0, le=1)] = 0.35
    fade_at: Positive = 0.03
    until: Positive = 0.4


class AgentConfig(Settings):
    """A backend and its methods. A method is a name, `{name: options}`, or a `Method` object."""

    name: Name = "agent"
    description: str = ""
    algorithm: Literal["ppo"] = "ppo"
    n_envs: Annotated[Count, Field(le=2**16)] = 64
    hyperparameters: Hyperparameters = Field(default_factory=Hyperparameters)
    advantage_floor: NonNegative = 0.02
    reset_values: bool = True
    loosening: Loosening = Field(default_factory=Loosening)
    blank_inputs: bool = False
    methods: list[Any] = Field(default_factory=list)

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
        if not 2 <= self.n_envs * self.hyperparameters.n_steps <= 2**24:
            raise ValueError(f"n_envs times n_steps must be from 2 to {2**24:,}")
        return self
