"""Fast continual reinforcement learning on Gymnasium and Stable-Baselines3."""

import lazy_loader

# Names load on first use, so that help, lists and errors in files come before the second that torch takes.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
