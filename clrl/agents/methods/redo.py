from typing import Any

import torch
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.layers import Mlp
from clrl.agents.method import Method
from clrl.agents.surgery import fresh_weights
from clrl.settings import Count, NonNegative

_STATES = 512


class ReDo(Method):
    """Recycle dormant units: fresh weights in, and none out (Sokar 2023).

    It looks `checks` times in a stretch. A unit is dormant if its activity is at most `threshold` times its layer's
    mean. A stuck tanh is not 0, so its activity is its distance from its own mean, which moves to the next biases.
    """

    name = "redo"
    role = "weights"
    threshold: NonNegative = 0.3
    checks: Count = 10

    def setup(self) -> None:
        self.states: Batch | None = None

    def start_task(self, task: int) -> None:
        self.states, self.checked = None, 0

    def observe(self, transitions: Batch) -> None:
        if self.learner.progress * self.checks >= self.checked and self.checked < self.checks:
            self.states, self.checked = transitions.states().sample(_STATES, self.learner.rng), self.checked + 1

    @torch.no_grad()
    def start_rollout(self) -> None:
        if self.states is None:
            return
        given: dict[Any, Any] = {}
        towers = [module for module in self.learner.network.modules() if isinstance(module, Mlp)]
        hooks = [tower.register_forward_pre_hook(given.__setitem__) for tower in towers]
        self.learner.outputs(self.states)
        for hook in hooks:
            hook.remove()
        rng, self.states = self.learner.torch_generator(self.learner.steps, 13), None
        layers = [(tower, *layer) for tower in towers for layer in enumerate(tower.hidden_layers(*given[tower]))]
        # From the top down, so that a recycled unit does not read one that is recycled below it.
        dormant = [self._recycle(*layer, rng) for layer in reversed(layers)]
        if dormant:
            self.learner.log("redo/dormant units", torch.cat(dormant).float().mean())

    def _recycle(self, tower: Mlp, depth: int, outputs: Tensor, rng: torch.Generator) -> Tensor:
        resting = outputs.mean(0) * tower.tanh
        activity = (outputs - resting).abs().mean(0)
        dormant = (activity <= self.threshold * activity.mean()) & (activity.mean() > 0)
        own, above = tower.stack[depth : depth + 2]
        above.bias.add_((resting * dormant) @ above.weight)
        own.weight.copy_(fresh_weights(*own.weight.shape, own.weight, rng).where(dormant, own.weight))  # type: ignore[call-arg]
        for part, places in (own.weight, dormant), (own.bias, dormant), (above.weight, dormant[:, None]):
            self.learner.optimiser.forget(part, places)
        own.bias.masked_fill_(dormant, 0)
        above.weight.masked_fill_(dormant[:, None], 0)
        return dormant
