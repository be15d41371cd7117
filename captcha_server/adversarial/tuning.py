"""Making a frozen model's gradients quick.

`torch.compile` is left out: on a CPU it gains about 6%, and costs two minutes and a C++ compiler.
"""

import copy
import time
from collections import Counter
from typing import Any

import torch
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from captcha_server.adversarial import kernels
from captcha_server.adversarial.frozen_layers import (
    pack_convolutions,
    quantise_convolution_gradients,
    quantise_linears,
)
from captcha_server.adversarial.tensors import gradient

_FIRST_CUDA_BFLOAT16 = (8, 0)


def freeze[Model: nn.Module](model: Model, side: int, device: torch.device) -> Model:
    """Freeze the weights, fold batch norm and go channels-last. Results stay the same in float32."""
    model.eval().requires_grad_(False)
    fold_batch_norm(model, torch.rand(1, 3, side, side))
    for module in model.modules():
        if isinstance(module, nn.MultiheadAttention) and module.batch_first:
            module.register_forward_pre_hook(_sequence_first)
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


def tune[Model: nn.Module](model: Model, side: int, device: torch.device, *, rough: bool = False) -> Model:
    """Freeze the model, and use bfloat16 where that is faster.

    Where it is not, a `rough` model runs partly in 8 bits, good enough to step by but not to judge by.
    """
    freeze(model, side, device)
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= _FIRST_CUDA_BFLOAT16:
        return model.bfloat16()
    if device.type == "cpu" and kernels.have_bfloat16():
        # Even where the CPU has it, bfloat16 slows some architectures, so time both.
        probe = torch.rand(2, 3, side, side)
        halved = _with_plain_attention(copy.deepcopy(model).bfloat16())
        model = min(model, halved, key=lambda candidate: _seconds(candidate, probe))
    if kernels.are_available(device):
        quantise = rough and kernels.have_eight_bits() and next(model.parameters()).dtype == torch.float32
        if quantise:
            quantise_linears(model, torch.rand(1, 3, side, side))
        pack_convolutions(model)
        if quantise:
            quantise_convolution_gradients(model)
    return model


def _with_plain_attention[Model: nn.Module](model: Model) -> Model:
    """In bfloat16 on a CPU, PyTorch's fused attention takes five times as long as plain matrix products."""
    for module in list[Any](model.modules()):
        if hasattr(module, "fused_attn"):  # timm
            module.fused_attn = False
        if hasattr(module, "set_attn_implementation"):  # transformers
            module.set_attn_implementation("eager")
    return model


def _sequence_first(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Otherwise frozen attention copies its weights once for every token."""
    return tuple(part.transpose(0, 1).contiguous().transpose(0, 1) for part in inputs)


def fold_batch_norm(model: nn.Module, probe: Tensor) -> None:
    """Merge each batch norm into the convolution before it, unless something else reads that one's output."""
    convolutions: dict[object, nn.Conv2d] = {}
    norms: list[tuple[str, Any, object]] = []

    def watch(name: str, module: nn.Module) -> Any:
        def note(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            if isinstance(module, nn.Conv2d):
                convolutions[output.grad_fn] = module
            else:
                norms.append((name, module, inputs[0].grad_fn))

        return module.register_forward_hook(note)

    # Exact types: a subclass may transform its weights on every call.
    kinds = (nn.Conv2d, nn.BatchNorm2d, BatchNormAct2d)
    hooks = [watch(name, module) for name, module in model.named_modules() if type(module) in kinds]
    readers = _count_readers(model(probe.requires_grad_()))
    for hook in hooks:
        hook.remove()
    calls = Counter([*convolutions.values(), *(norm for _, norm, _ in norms)])
    for name, norm, origin in norms:
        conv = convolutions.get(origin)
        if conv is not None and readers[origin] == calls[conv] == calls[norm] == 1:
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            model.set_submodule(name, getattr(norm, "act", nn.Identity().eval()))


def _count_readers(output: Tensor) -> Counter[object]:
    """How many operations read each intermediate result, by its node in the autograd graph."""
    readers: Counter[object] = Counter()
    pending = [output.grad_fn] if output.grad_fn else []
    while pending:
        for node, _ in pending.pop().next_functions:
            readers[node] += 1
            if node is not None and readers[node] == 1:
                pending.append(node)
    return readers


def _seconds(model: nn.Module, probe: Tensor) -> float:
    gradient(model, probe)  # The first call compiles kernels.
    started = time.perf_counter()
    gradient(model, probe)
    return time.perf_counter() - started
