from typing import Annotated, Literal, cast

from pydantic import Field
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.hedged import Hedged
from clrl.agents.method import Method
from clrl.agents.surgery import main_tower, replace_main_tower
from clrl.errors import InputError
from clrl.settings import Share, Whole


class Hedge(Method):
    """A head at every depth, mixed by Hedge weights (Sahoo 2018) or by attention (IADM, Yang 2019).

    A head's loss is the slope of the whole loss by its share. The tower has `extra_layers` more than net_arch.
    """

    role = "networks"
    mix: Literal["hedge", "attention"] = "hedge"
    extra_layers: Annotated[Whole, Field(le=64)] = 1
    discount: Annotated[float, Field(gt=0, le=1)] = 0.9
    smoothing: Share = 0.2

    def setup(self) -> None:
        if self.learner.first_weights:
            raise InputError("hedge makes its own heads, so it cannot start from a model's weights")
        network, rng = self.learner.network, self.learner.torch_generator(0, 12)
        tower = Hedged(main_tower(network, self.name), self.extra_layers, self.mix == "attention", rng)
        replace_main_tower(network, tower.to(self.learner.device))
        self.learner.use(network)

    @property
    def _shares(self) -> Tensor | None:
        return cast(Hedged, main_tower(self.learner.network)).shares

    def observe(self, transitions: Batch) -> None:
        for depth, share in enumerate(() if self._shares is None else self._shares.tolist(), 1):
            self.learner.log(f"hedge/depth {depth}", share)

    def before_step(self) -> None:
        if (shares := self._shares) is not None and shares.grad is not None:
            shares.data.copy_(hedged(shares.data, shares.grad, self.discount, self.smoothing))
            # It never has a gradient for Adam, so it has no momentum either.
            shares.grad.zero_()


def hedged(shares: Tensor, losses: Tensor, discount: float, smoothing: float) -> Tensor:
    shares = (shares * discount ** (losses - losses.min())).clamp(min=smoothing / len(shares))
    return shares / shares.sum()
