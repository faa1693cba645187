"""Compiled stand-ins for torch expressions whose cost on a CPU is mostly overhead or multiplying zeros.

Each is tested against the expression that it replaces, which is what runs on any other device.

No loop that writes memory may use numba's `fastmath`. LLVM picks a loop's vector or scalar form by where the
arrays happen to lie, and with `fastmath` the two can round differently, so that one seed gives two results.
"""

import torch


def apply_to(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_exporting()
