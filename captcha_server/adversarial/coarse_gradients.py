"""Outputs in float32 and gradients in bfloat16.

The least noise is finer than bfloat16 can see, but the direction in which to move it is not.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input


def coarsen_gradients(model: nn.Module) -> None:
    """For a frozen model. Only exact types change: a subclass may transform its weights on every call."""
    for layer in list[Any](model.modules()):
        plain = type(layer) is nn.Conv2d and layer.groups == 1 and layer.padding_mode == "zeros"
        if (plain and not isinstance(layer.padding, str)) or type(layer) is nn.Linear:
            layer.register_buffer("coarse_weight", layer.weight.bfloat16(), persistent=False)
            layer.forward = partial(_forward, layer)


def _forward(layer: nn.Module, inputs: Tensor) -> Tensor:
    is_fine = inputs.dtype == torch.float32
    outputs: Tensor = _Coarse.apply(layer, inputs) if is_fine else type(layer).forward(layer, inputs)
    return outputs


class _Coarse(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: nn.Module, inputs: Tensor) -> Tensor:
        context.layer, context.shape = layer, inputs.shape
        # Detached, since an in-place activation may follow, and a linear layer's output is a view.
        outputs: Tensor = type(layer).forward(layer, inputs).detach()
        return outputs

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[None, Tensor]:
        layer, coarse = context.layer, slope.bfloat16()
        if isinstance(layer, nn.Linear):
            return None, (coarse @ context.layer.coarse_weight).to(slope.dtype)
        geometry = layer.stride, layer.padding, layer.dilation
        return None, conv2d_input(context.shape, layer.coarse_weight, coarse, *geometry).to(slope.dtype)
