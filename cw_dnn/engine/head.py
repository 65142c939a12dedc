"""The head: the engine's only learned part, which turns a fit's features into log-odds."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from cw_dnn.engine.features import HINTS, ROW_FEATURES, SUMMARY_FEATURES, Features

MOST_BONUS = 1.5  # in the log-odds, for being like the sources at the limit of detection


def zeroed(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Head(nn.Module):
    """Corrects the Gaussian log-odds by how evenly the rows and detectors support the fitted signal.

    The rows are pooled, so their number is free. The correction is a factor from 0 to 1, which can cancel a disturbance
    of any loudness, plus bounded terms, one of them a bonus from the hints. Untrained, it changes nothing.
    """

    summary_features = SUMMARY_FEATURES  # how many of them it reads

    def __init__(self, hidden: int) -> None:
        super().__init__()
        pooled, output = hidden // 2, zeroed(hidden, 2)
        self.per_row = nn.Sequential(nn.Linear(ROW_FEATURES, pooled), nn.SiLU(), nn.Linear(pooled, pooled))
        first = nn.Linear(2 * pooled + self.summary_features, hidden)
        self.overall = nn.Sequential(first, nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), output)
        self.add_hint_weights()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def add_hint_weights(self) -> None:
        self.population = nn.Parameter(torch.zeros(HINTS + 1))

    def bonus(self, features: Features) -> Float[Tensor, " fit"]:
        return MOST_BONUS * torch.tanh(features.hints @ self.population[:-1] + self.population[-1])

    def forward(self, features: Features) -> Float[Tensor, " fit"]:
        hidden = self.per_row(features.rows)
        mean = (hidden * features.share[..., None]).sum(1)
        peak = hidden.masked_fill(features.share[..., None] < 1e-4, -10.0).amax(1)
        summary = features.summary[:, : self.summary_features]
        doubt, shift = self.overall(torch.cat([mean, peak, summary], 1)).unbind(1)
        kept = torch.sigmoid(6 - 4 * doubt) * (1 + math.exp(-6))
        cancelled = (1 - kept) * features.log_odds.clamp(min=0)
        return features.log_odds - cancelled + 4 * torch.tanh(shift / 2) + self.bonus(features)

    def line_odds(self, features: Features) -> Float[Tensor, " fit"]:
        """Return the log-odds that a line crosses the fit, if the head judges that."""
        return torch.full_like(features.log_odds, torch.nan)
