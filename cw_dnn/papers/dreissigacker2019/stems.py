"""The first layer of resnet: a wide complex convolution and its squared modulus, as a signal's phase says nothing."""

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn
from torch.nn import functional

_MAXIMUM_GAIN = 30
_FIRST_GAIN, _GREATEST_LOG_RATIO = 0.6, 60.0
_STRETCH_LENGTH = 2.3  # of a chirp's envelope, in steps between stretches
_TIMES = 4096  # at which a chirp is evaluated

Shapes = Complex[Tensor, "filter detector bin"]
Parts = Float[Tensor, "batch detector bin 2"]
Channels = Float[Tensor, "batch position channel"]


def one_detector_each(filters: int, detectors: int) -> Float[Tensor, "filter detector 1"]:
    """Return a mask that gives the filters to the detectors in turn."""
    return torch.eye(detectors)[torch.arange(filters) % detectors, :, None]


def tones(filters: int, detectors: int, kernel: int) -> Shapes:
    """A tone across frequency bins picks out one stretch of time."""
    position = (torch.arange(kernel) + 0.5) / kernel
    times = (torch.arange(filters) + 0.5) / filters - 0.5
    shapes = torch.exp(-2j * torch.pi * times[:, None] * torch.arange(kernel)) * torch.sin(torch.pi * position)
    return shapes[:, None] * one_detector_each(filters, detectors)


def chirps(filters: int, detectors: int, kernel: int, stretches: int, steepest: float) -> Shapes:
    """Return the spectra of chirps in overlapping stretches of the span, with slopes up to `steepest` bins a span."""
    stretches = max(1, min(stretches, filters // detectors))
    place = (torch.arange(filters) + 0.5) * detectors * stretches / filters
    detector, stretch = place.long() // stretches, place.long() % stretches
    slope = steepest * (2 * place.frac()[:, None] - 1)
    time = (torch.arange(_TIMES) + 0.5) / _TIMES - 0.5
    since = time + 0.5 - (stretch[:, None] + 0.5) / stretches
    envelope = torch.cos(torch.pi * (since * stretches / _STRETCH_LENGTH).clamp(-0.5, 0.5))
    bins = torch.arange(kernel) - (kernel - 1) / 2
    series = envelope * torch.exp(1j * torch.pi * slope * since**2)
    return (series @ torch.exp(-2j * torch.pi * time[:, None] * bins))[:, None] * torch.eye(detectors)[
        detector, :, None
    ]


class Stem(nn.Module):
    """Each filter's power has a mean of 1 in noise. `pool` neighbouring positions become one."""

    def __init__(self, shapes: Shapes, stride: int, pool: int) -> None:
        super().__init__()
        self.stride, self.pool = stride, pool
        self.filters = nn.Parameter(torch.empty(*shapes.shape, 2))

    @torch.no_grad()
    def start_from(self, shapes: Shapes) -> None:
        self.filters.copy_(torch.view_as_real(shapes / shapes.abs().square().sum((1, 2), keepdim=True).sqrt()))

    def fix(self) -> None:
        """Stop learning all that acts before the pooling, which is most of a training step's work."""
        self.requires_grad_(False)

    def power(self, parts: Parts, gain: Tensor | float = 1.0) -> Float[Tensor, "batch position pool filter"]:
        real, imag = (functional.normalize(self.filters.flatten(1)) * gain**0.5).view_as(self.filters).unbind(-1)
        matrix = torch.cat([torch.stack([real, imag], -1), torch.stack([-imag, real], -1)]).flatten(1)
        kernel = real.shape[-1]
        edge = max(0, kernel - self.stride) // 2
        padded = functional.pad(parts.flatten(2), (2 * edge, 2 * edge))
        pieces = padded.unfold(2, 2 * kernel, 2 * self.stride).transpose(1, 2).flatten(2)
        count = pieces.shape[1] // self.pool
        in_phase, quadrature = (pieces[:, : count * self.pool] @ matrix.T).chunk(2, 2)
        return (in_phase * in_phase).addcmul_(quadrature, quadrature).unflatten(1, (count, self.pool))


class Rectified(Stem):
    """Passes each filter's power above a floor and, with `maximum`, the soft maximum of them all."""

    def __init__(self, shapes: Shapes, stride: int, pool: int, maximum: bool) -> None:
        super().__init__(shapes, stride, pool)
        self.maximum, self.floor = maximum, nn.Parameter(torch.zeros(len(shapes)))
        self.start_from(shapes)

    def forward(self, parts: Parts) -> Channels:
        excess = self.power(parts).mean(2) - self.floor
        if not self.maximum:
            return functional.relu(excess)
        # Once the filters match whole signals, this is their likelihood ratio, so it starts out dominant.
        return torch.cat([functional.relu(excess), _MAXIMUM_GAIN * (0.9 * excess).logsumexp(2, keepdim=True)], 2)


class Mixed(Stem):
    """Each channel is the log of a weighted mean of the filters' likelihood ratios, which are exp(gain x power)."""

    def __init__(self, shapes: Shapes, stride: int, pool: int, mixtures: int) -> None:
        super().__init__(shapes, stride, pool)
        self.gain = nn.Parameter(torch.full((len(shapes),), _FIRST_GAIN))
        self.log_weight = nn.Parameter(torch.empty(mixtures, len(shapes)))
        self.start_from(shapes)

    @torch.no_grad()
    def start_from(self, shapes: Shapes) -> None:
        """Give each channel the filters that overlap one of them."""
        super().start_from(shapes)
        filters = torch.view_as_complex(self.filters).flatten(1)
        centres = filters[torch.linspace(0, len(filters) - 1, len(self.log_weight)).round().long()]
        self.log_weight.copy_(2 * ((centres @ filters.conj().T).abs().square() + 1e-3).log())

    def fix(self) -> None:
        super().fix()
        self.log_weight.requires_grad_(True)

    def forward(self, parts: Parts) -> Channels:
        ratio = self.power(parts, self.gain.abs()[:, None]).clamp(max=_GREATEST_LOG_RATIO).exp_().sum(2)
        return (ratio @ (self.log_weight.softmax(1).T / self.pool)).log()
