"""The 2022 paper's network with its dense layers tied across positions, which a CPU can train.

Untied, four million weights must each learn that a signal is the same at every frequency.
"""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cw_dnn.data.errors import InputError
from cw_dnn.papers.yamamoto2022.network import CHANNELS, POSITIONS, Convolutions, FourClass

_MAPS, _KERNEL = 4, 17  # the kernel spans a signal's sidereal sidebands
_OVERALL = 512 - _MAPS * POSITIONS


class Tied(nn.Module):
    """It takes vectors of any length, and is saved as the `FourClass` that gives the same logits."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.convolutions = Convolutions()
            self.local = nn.Conv2d(CHANNELS, _MAPS, (1, _KERNEL), padding="same")
            self.overall = nn.Linear(CHANNELS, _OVERALL)
            self.rest = nn.Sequential(nn.Linear(_MAPS + _OVERALL, 64), nn.ReLU(), nn.Linear(64, 4))
            self._start_as_spectrogram()

    @torch.no_grad()
    def _start_as_spectrogram(self) -> None:
        """Let the first two layers measure the amplitude in each sixteenth of the span, and standardise the rest."""
        first, second, *later = (layer for layer in (*self.convolutions, self.local) if isinstance(layer, nn.Conv2d))
        taps = torch.arange(16.0)
        angle = 2 * math.pi * (taps[:, None] + 0.5) * taps / 16
        window = torch.sin(math.pi * (taps + 2) / 19)
        first.weight.copy_(torch.stack([angle.cos(), -angle.sin()], 1)[:, :, None] * window / window.norm())
        second.weight.mul_(0.1).add_(torch.eye(16)[..., None, None] * window / window.norm())
        for layer in later:  # a signal only ever adds amplitude
            nn.init.normal_(layer.weight, 0.3)
        values = torch.randn(16, 2, 1, 2048)
        for layer in (*self.convolutions, self.local):
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                layer.bias.zero_()
                spread, mean = torch.std_mean(layer(values), (0, 2, 3))
                layer.weight.div_(spread[:, None, None, None])
                layer.bias.copy_(-mean / spread - (2 if layer is self.local else 0.3))
            values = layer(values)
        for parameter in (*self.local.parameters(), *self.rest[2].parameters()):
            parameter.mul_(0.2)

    def forward(self, standardised: Tensor) -> Tensor:
        features = self.convolutions(standardised)
        local = self.local(features).relu().sum((2, 3))
        overall = self.overall(features.mean((2, 3))).relu()
        return self.rest(torch.cat([local, overall], 1))

    @classmethod
    @torch.no_grad()
    def of(cls, network: FourClass) -> "Tied":
        """Undo `untied`."""
        tied, dense = cls(0), network.dense.state_dict()
        tied.convolutions.load_state_dict(network.convolutions.state_dict())
        local, overall = dense["0.weight"].unflatten(1, (CHANNELS, POSITIONS)).split([_MAPS * POSITIONS, _OVERALL])
        pooled, rest = dense["2.weight"].split([_MAPS * POSITIONS, _OVERALL], 1)
        own = {
            "local.weight": local[_KERNEL // 2 :: POSITIONS, :, None, :_KERNEL],
            "local.bias": dense["0.bias"][: _MAPS * POSITIONS : POSITIONS],
            "overall.weight": overall.sum(2),
            "overall.bias": dense["0.bias"][-_OVERALL:],
            "rest.0.weight": torch.cat([pooled[:, ::POSITIONS], rest], 1),
            "rest.0.bias": dense["2.bias"],
            "rest.2.weight": dense["4.weight"],
            "rest.2.bias": dense["4.bias"],
        }
        tied.load_state_dict(own, strict=False)
        if not torch.allclose(tied.untied().dense.get_parameter("0.weight"), dense["0.weight"], atol=1e-6):
            raise InputError("`model` was not trained with tied weights. Set tied = 0 in the recipe.")
        return tied

    @torch.no_grad()
    def untied(self) -> FourClass:
        network = FourClass()
        own = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        tap = torch.arange(POSITIONS) - torch.arange(POSITIONS)[:, None] + _KERNEL // 2
        local = own["local.weight"][:, :, 0, tap.clamp(0, _KERNEL - 1)] * ((tap >= 0) & (tap < _KERNEL))
        overall = own["overall.weight"].repeat_interleave(POSITIONS, 1) / POSITIONS
        pooled, rest = own["rest.0.weight"].split([_MAPS, _OVERALL], 1)
        dense = {
            "0.weight": torch.cat([local.transpose(1, 2).reshape(_MAPS * POSITIONS, -1), overall]),
            "0.bias": torch.cat([own["local.bias"].repeat_interleave(POSITIONS), own["overall.bias"]]),
            "2.weight": torch.cat([pooled.repeat_interleave(POSITIONS, 1), rest], 1),
            "2.bias": own["rest.0.bias"],
            "4.weight": own["rest.2.weight"],
            "4.bias": own["rest.2.bias"],
        }
        network.dense.load_state_dict(dense)
        network.convolutions.load_state_dict(self.convolutions.state_dict())
        return network

    def save(self, path: Path, **provenance: Any) -> None:
        self.untied().save(path, **provenance)
