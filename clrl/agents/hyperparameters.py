"""Each algorithm's hyperparameters, with SB3's names and meanings. The defaults here suit MiniGrid's views."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from clrl.settings import Count, NonNegative, Positive, Settings, Share, Whole


class Linear(Settings):
    """A value that moves from `start` to `end` over each stretch."""

    start: NonNegative
    end: NonNegative


def _shape(given: Any) -> str:
    return "<keyed>" if isinstance(given, dict | Settings) else "<plain>"


Scheduled = Annotated[Annotated[NonNegative, Tag("<plain>")] | Annotated[Linear, Tag("<keyed>")], Discriminator(_shape)]
Width = Annotated[Count, Field(le=2**14)]
Widths = Annotated[list[Width], Field(max_length=64)]


class Towers(Settings):
    pi: Widths
    vf: Widths

    @model_validator(mode="before")
    @classmethod
    def _take_sacs_name(cls, given: Any) -> Any:
        if isinstance(given, dict) and "vf" not in given:
            return {"vf" if key == "qf" else key: widths for key, widths in given.items()}
        return given


class FeaturesExtractorKwargs(Settings):
    features_dim: Width = 512


class PolicyKwargs(Settings):
    net_arch: Annotated[
        Annotated[Widths, Tag("<plain>")] | Annotated[Towers, Tag("<keyed>")], Discriminator(_shape)
    ] = Field(default_factory=lambda: [64, 64])
    activation_fn: Literal["tanh", "relu"] = "tanh"
    ortho_init: bool = True
    log_std_init: float = 0.0
    lstm_hidden_size: Width = 64
    features_extractor_kwargs: FeaturesExtractorKwargs = Field(default_factory=FeaturesExtractorKwargs)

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
    """Schedules run over each stretch."""

    learning_rate: Scheduled = Field(default_factory=lambda: Linear(start=1.5e-3, end=2e-4))
    batch_size: Annotated[Count, Field(ge=2)] = 512
    gamma: Share = 0.99
    policy_kwargs: PolicyKwargs = Field(default_factory=PolicyKwargs)


class PPOHyperparameters(Hyperparameters):
    n_steps: Count = 32
    n_epochs: Count = 4
    gae_lambda: Share = 0.95
    clip_range: Scheduled = 0.2
    clip_range_vf: Positive | None = None
    normalize_advantage: bool = True
    ent_coef: Scheduled = Field(default_factory=lambda: Linear(start=0.04, end=0.01))
    vf_coef: NonNegative = 0.5
    max_grad_norm: Positive = 0.5
    target_kl: Positive | None = None


class OffPolicyHyperparameters(Hyperparameters):
    """`learning_starts` counts in each stretch. `gradient_steps: -1` makes one for each step collected."""

    buffer_size: Count = 100_000
    learning_starts: Whole = 1000
    train_freq: Count = 4
    gradient_steps: Annotated[int, Field(ge=-1)] = -1
    n_steps: Count = 1
    tau: Annotated[float, Field(gt=0, le=1)] = 0.005
    target_update_interval: Count = 1


class DQNHyperparameters(OffPolicyHyperparameters):
    batch_size: Annotated[Count, Field(ge=2)] = 128
    gradient_steps: Annotated[int, Field(ge=-1)] = 4
    n_steps: Count = 3
    tau: Annotated[float, Field(gt=0, le=1)] = 1.0
    target_update_interval: Count = 1000
    exploration_fraction: Annotated[float, Field(gt=0, le=1)] = 0.3
    exploration_initial_eps: Share = 1.0
    exploration_final_eps: Share = 0.05
    max_grad_norm: Positive = 10.0


def _check_learned(text: str) -> str:
    text = text.lower()
    if not ((learned := re.fullmatch(r"auto(?:_(\d+\.?\d*(?:e-?\d)?))?", text)) and float(learned[1] or 1) > 0):
        raise ValueError(f"expected a positive number, auto, or auto_0.1 to start from 0.1, got {text!r}")
    return text


_Learned = Annotated[str, AfterValidator(_check_learned)]
_AUTO_OR_NOT = Discriminator(lambda given: "<auto>" if str(given).lower().startswith("auto") else "<plain>")


class SACHyperparameters(OffPolicyHyperparameters):
    learning_rate: Scheduled = 3e-4
    batch_size: Annotated[Count, Field(ge=2)] = 256
    buffer_size: Count = 1_000_000
    ent_coef: Annotated[Annotated[Positive, Tag("<plain>")] | Annotated[_Learned, Tag("<auto>")], _AUTO_OR_NOT] = "auto"
    target_entropy: Annotated[
        Annotated[float, Tag("<plain>")] | Annotated[Literal["auto"], BeforeValidator(str.lower), Tag("<auto>")],
        _AUTO_OR_NOT,
    ] = "auto"


BY_ALGORITHM: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "recurrent-ppo": PPOHyperparameters,
    "dqn": DQNHyperparameters,
    "sac": SACHyperparameters,
}
