"""Compiled stand-ins for torch expressions whose cost on a CPU is mostly overhead or multiplying zeros.

Each is tested against the expression that it replaces, which is what runs on any other device.
"""

import torch

# All of LLVM's licences to reorder arithmetic, but NaN and infinity must still come through.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def apply_to(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu
