"""The algorithms, each a subclass of SB3's own."""

import pkgutil
from typing import Any

_CLASSES = {
    "ppo": "ppo:PPO",
    "recurrent-ppo": "recurrent_ppo:RecurrentPPO",
    "dqn": "dqn:DQN",
    "sac": "compiled_sac:CompiledSAC",
}


def backend_class(algorithm: str) -> Any:
    """Only the one that is asked for is imported."""
    return pkgutil.resolve_name(f"{__name__}.{_CLASSES[algorithm]}")
