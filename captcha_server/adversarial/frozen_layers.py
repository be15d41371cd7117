"""Quicker ways forward and back through a frozen model's layers, on a CPU.

Only exact types change: a subclass may transform its weights on every call.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from captcha_server.adversarial import kernels
from captcha_server.adversarial.kernels import Adjoint, Kernel

# Below these widths, quantising the inputs costs more than integers save.
_NARROWEST_EIGHT_BIT = 192
_FEWEST_EIGHT_BIT_CHANNELS = 64


def pack_convolutions(model: nn.Module, *, coarse_gradients: bool = False) -> None:
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and layer.padding != "same":
            # A depthwise convolution does too little work to pay for converting its gradient.
            dtype = torch.bfloat16 if coarse_gradients and layer.groups == 1 else layer.weight.dtype
            _reroute(layer, kernels.convolution(layer), kernels.convolution_adjoint(layer, dtype))


def quantise_convolution_gradients(model: nn.Module) -> None:
    """Send gradients back through a float32 model's wide convolutions in 8 bits.

    The way forward stays exact. Rounding it flips ReLUs, and ResNet-50's gradient then loses two thirds of
    its effect.
    """
    for layer in model.modules():
        if type(layer) is nn.Conv2d and _suits_eight_bits(layer):
            _reroute(layer, kernels.convolution(layer), kernels.eight_bit_adjoint(layer))


def pack_exactly(model: nn.Module) -> None:
    """Outputs stay in float32, and gradients go back in bfloat16 if the CPU has it.

    The least noise is finer than bfloat16 can see, but the direction in which to move it is not.
    """
    pack_convolutions(model, coarse_gradients=kernels.have_bfloat16())
    for layer in model.modules():
        if type(layer) is nn.Linear:
            back = layer.weight.T.bfloat16() if kernels.have_bfloat16() else layer.weight.T
            _reroute(layer, kernels.product(layer.weight, layer.bias), _of_any_shape(kernels.product(back)))


def quantise_linears(model: nn.Module, probe: Tensor) -> None:
    """Run a float32 model's linear layers in 8 bits, and free their weights."""
    # Some models read a layer's weight and never call it. Those layers must stay whole.
    called: set[Any] = set()
    wide = [
        m for m in model.modules() if type(m) is nn.Linear and min(m.weight.shape) >= _NARROWEST_EIGHT_BIT
    ]
    hooks = [layer.register_forward_pre_hook(lambda layer, _: called.add(layer)) for layer in wide]
    model(probe)
    for hook in hooks:
        hook.remove()
    freed = {layer.weight for layer in called}
    for kept in set(model.parameters()) - freed:
        kept.data = kept.clone()  # One view of the model's file would keep all of it mapped.
    for layer in called:
        backward = _of_any_shape(kernels.eight_bit_product(layer.weight.T))
        _reroute(layer, kernels.eight_bit_product(layer.weight, layer.bias), backward)
        layer.weight = nn.Parameter(torch.tensor(torch.nan).expand_as(layer.weight), requires_grad=False)


def _suits_eight_bits(layer: nn.Conv2d) -> bool:
    return (
        (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
        and layer.kernel_size == tuple(2 * rim + 1 for rim in layer.padding if isinstance(rim, int))
        and (1, 1) in (layer.stride, layer.kernel_size)
        and min(layer.in_channels, layer.out_channels) >= _FEWEST_EIGHT_BIT_CHANNELS
    )


def _of_any_shape(kernel: Kernel) -> Adjoint:
    return lambda slope, _: kernel(slope)


def _reroute(layer: nn.Module, kernel: Kernel, adjoint: Adjoint) -> None:
    layer.forward = partial(_Affine.apply, kernel, adjoint)


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernel: Kernel, adjoint: Adjoint, inputs: Tensor) -> Tensor:
        context.adjoint, context.shape = adjoint, inputs.shape
        # Detached, since an in-place activation may follow, and a linear layer's output is a view.
        return kernel(inputs).detach()

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.adjoint(slope, context.shape).to(slope.dtype)
