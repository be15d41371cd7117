"""oneDNN's CPU kernels for weights that never change.

PyTorch's own layers lay their weights out anew at every call. These are the operators that its compiler uses
to do that once. They are private, so none is used until a trial shows that it agrees with the public one.
"""

import logging
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, pixel_shuffle, pixel_unshuffle
from torch.nn.grad import conv2d_input

type Kernel = Callable[[Tensor], Tensor]
type Adjoint = Callable[[Tensor, torch.Size], Tensor]
"""From the gradient at a layer's output, and its input's shape, to the gradient at its input."""

log = logging.getLogger(__name__)

_mkldnn = torch.ops.mkldnn
_NO_ACTIVATION: tuple[Any, ...] = ("none", [], "")

# Without VNNI, oneDNN adds pairs of products in 16 bits, which larger weights would saturate.
_LARGEST_WEIGHT = 64
_LARGEST_INPUT, _INPUT_ZERO = 127, 128


def are_available(device: torch.device) -> bool:
    """Whether the float32 kernels can be used. They are known to be quicker only on x86."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and is_x86 and _passes(_try_floats, torch.float32)


def have_bfloat16() -> bool:
    """Whether the CPU has bfloat16 in hardware, and the kernels work with it."""
    in_hardware = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return in_hardware and _passes(_try_floats, torch.bfloat16)


def have_eight_bits() -> bool:
    return _passes(_try_eight_bits, torch.float32)


def convolution(layer: nn.Conv2d) -> Kernel:
    return _convolution(layer.weight, layer.bias, _padding(layer), layer.stride, layer.dilation, layer.groups)


def convolution_adjoint(layer: nn.Conv2d, dtype: torch.dtype) -> Adjoint:
    is_plain = (layer.groups, layer.dilation) == (1, (1, 1)) and layer.stride[0] == layer.stride[1]
    if is_plain and layer.in_channels <= 3:
        return _picture_adjoint(layer, dtype)

    # The layer will hold this function. Were it held in turn, its memory would wait for the collector.
    weight, padding, stride = layer.weight, _padding(layer), layer.stride
    dilation, groups = layer.dilation, layer.groups
    spans = [gap * (width - 1) + 1 for gap, width in zip(dilation, layer.kernel_size, strict=True)]

    @lru_cache(1)
    def transposed(slope_shape: torch.Size, shape: torch.Size) -> tuple[Any, ...]:
        axes = zip(shape[2:], padding, spans, stride, strict=True)
        unread = [(size + 2 * rim - span) % step for size, rim, span, step in axes]
        geometry = padding, unread, stride, dilation, groups
        laid_out = _mkldnn._reorder_convolution_transpose_weight(weight.to(dtype), *geometry, slope_shape)
        return laid_out, None, *geometry

    return lambda slope, shape: _mkldnn._convolution_transpose_pointwise(
        slope.to(dtype), *transposed(slope.shape, shape), *_NO_ACTIVATION
    )


def product(weight: Tensor, bias: Tensor | None = None) -> Kernel:
    """PyTorch gives float32 to MKL, which on AMD's processors can take twice as long."""
    return lambda inputs: _mkldnn._linear_pointwise(inputs.to(weight.dtype), weight, bias, *_NO_ACTIVATION)


def eight_bit_product(weight: Tensor, bias: Tensor | None = None) -> Kernel:
    """A linear layer in integers, with a scale for each row of the weights and of the inputs."""
    scales = _peaks(weight) / _LARGEST_WEIGHT
    levels = torch.ops.onednn.qlinear_prepack((weight / scales).round_().to(torch.int8).contiguous(), None)
    quantised = levels, scales.flatten(), torch.zeros(len(weight), dtype=torch.long)

    def multiply(inputs: Tensor) -> Tensor:
        steps = _peaks(inputs) / _LARGEST_INPUT
        unsigned = _unsigned(inputs, steps)
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, _INPUT_ZERO, *quantised, None, 1.0, 0, torch.float32, *_NO_ACTIVATION
        )
        return outputs.mul_(steps) if bias is None else torch.addcmul(bias, outputs, steps, out=outputs)

    return multiply


def eight_bit_adjoint(layer: nn.Conv2d) -> Adjoint:
    """A convolution's way back in integers, with a scale for each input channel and for each picture.

    oneDNN has no transposed convolution in integers, so this convolves with the mirrored weights. That needs
    a plain layer that is padded by half its kernel, and has a stride only if the kernel is a single pixel.
    """
    mirrored = layer.weight.transpose(0, 1).flip(2, 3)
    scales = _peaks(mirrored.flatten(1)).flatten() / _LARGEST_WEIGHT
    levels = (mirrored / scales.view(-1, 1, 1, 1)).round_().to(torch.int8).contiguous()
    # The inputs' zero is taken off as a bias, since oneDNN's own way costs a quarter more time.
    quantised = (
        scales,
        torch.zeros(len(scales), dtype=torch.long),
        -_INPUT_ZERO * scales * levels.sum((1, 2, 3)),
    )
    geometry, (top, left), (down, across) = ((1, 1), (0, 0), (1, 1), 1), _padding(layer), layer.stride

    @lru_cache(1)
    def laid_out(shape: torch.Size) -> Any:
        return torch.ops.onednn.qconv_prepack(levels, scales, 1.0, 0, *geometry, shape)

    def adjoint(slope: Tensor, shape: torch.Size) -> Tensor:
        steps = _peaks(slope, (1, 2, 3)) / _LARGEST_INPUT
        unsigned = _unsigned(slope, steps)
        if top or left:
            unsigned = pad(unsigned, (left, left, top, top), value=_INPUT_ZERO)
        spread: Tensor = torch.ops.onednn.qconv2d_pointwise(
            unsigned,
            1.0,
            0,
            laid_out(unsigned.shape),
            *quantised,
            *geometry,
            1.0,
            0,
            torch.float32,
            *_NO_ACTIVATION,
        ).mul_(steps)
        if down == across == 1:
            return spread
        whole = torch.empty(shape, memory_format=torch.channels_last).zero_()
        whole[..., ::down, ::across] = spread
        return whole

    return adjoint


@cache
def _passes(trial: Callable[[torch.dtype], None], dtype: torch.dtype) -> bool:
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            trial(dtype)
    except Exception as error:  # A missing operator, a changed signature or a wrong result.
        log.debug("Not using oneDNN's kernels, since %s failed in %s: %s", trial.__name__, dtype, error)
        return False
    return True


def _try_floats(dtype: torch.dtype) -> None:
    for channels, groups in ((3, 1), (8, 1), (8, 8)):
        layer = nn.Conv2d(channels, 8, 3, stride=2, padding=1, groups=groups, dtype=dtype)
        inputs, slope = torch.randn(2, channels, 10, 10, dtype=dtype), torch.randn(2, 8, 5, 5, dtype=dtype)
        _check(convolution(layer)(inputs), layer(inputs))
        expected = conv2d_input(inputs.shape, layer.weight, slope, stride=2, padding=1, groups=groups)
        _check(convolution_adjoint(layer, dtype)(slope, inputs.shape), expected)
    inputs, weight, bias = _linear_example(dtype)
    _check(product(weight, bias)(inputs), linear(inputs, weight, bias))


def _try_eight_bits(dtype: torch.dtype) -> None:
    inputs, weight, bias = _linear_example(dtype)
    _check(eight_bit_product(weight, bias)(inputs), linear(inputs, weight, bias), tolerance=0.05)
    layer, slope = nn.Conv2d(8, 16, 3, padding=1), torch.randn(2, 16, 5, 5)
    shape = torch.Size((2, 8, 5, 5))
    _check(
        eight_bit_adjoint(layer)(slope, shape),
        conv2d_input(shape, layer.weight, slope, padding=1),
        tolerance=0.05,
    )


def _linear_example(dtype: torch.dtype) -> list[Tensor]:
    return [torch.randn(shape, dtype=dtype) for shape in ((2, 3, 64), (32, 64), (32,))]


def _check(actual: Tensor, expected: Tensor, tolerance: float | None = None) -> None:
    tolerance = tolerance or (1e-4 if expected.dtype == torch.float32 else 0.03)
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * expected.abs().max().item())


def _convolution(weight: Tensor, bias: Tensor | None, *geometry: object) -> Kernel:
    @lru_cache(1)  # The best layout depends on the input's shape.
    def laid_out(shape: torch.Size) -> Any:
        return _mkldnn._reorder_convolution_weight(weight, *geometry, shape)

    return lambda inputs: _mkldnn._convolution_pointwise(
        inputs, laid_out(inputs.shape), bias, *geometry, *_NO_ACTIVATION
    )


def _picture_adjoint(layer: nn.Conv2d, dtype: torch.dtype) -> Adjoint:
    """Three channels would leave most vector lanes idle, so each place within a stride becomes a channel."""
    stride, (top, left), (height, width) = layer.stride[0], _padding(layer), layer.kernel_size
    phases = pixel_unshuffle(pad(layer.weight.to(dtype), (0, -width % stride, 0, -height % stride)), stride)
    reach = [size - 1 for size in phases.shape[2:]]
    spread = _convolution(phases.transpose(0, 1).flip(2, 3).contiguous(), None, reach, (1, 1), (1, 1), 1)

    def adjoint(slope: Tensor, shape: torch.Size) -> Tensor:
        padded = pixel_shuffle(spread(slope.to(dtype)), stride)
        return pad(padded, (-left, shape[3] + left - padded.shape[3], -top, shape[2] + top - padded.shape[2]))

    return adjoint


def _peaks(values: Tensor, dims: tuple[int, ...] = (-1,)) -> Tensor:
    return torch.maximum(values.amax(dims, keepdim=True), -values.amin(dims, keepdim=True)).clamp_min(1e-30)


def _unsigned(values: Tensor, steps: Tensor) -> Tensor:
    """The values in 8 bits. Signed ones would fall to a reference kernel that is a thousand times slower."""
    # PyTorch converts to int32 and then to bytes in half the time that it takes to go straight there.
    return torch.addcmul(torch.tensor(_INPUT_ZERO + 0.5), values, 1 / steps).int().byte()


def _padding(layer: nn.Conv2d) -> tuple[int, ...]:
    return (0, 0) if isinstance(layer.padding, str) else layer.padding
