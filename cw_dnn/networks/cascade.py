"""The cascade's learned part, and its weights file."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from cw_dnn.core.settings import CascadeSettings
from cw_dnn.networks.head import Evidence, Head
from cw_dnn.networks.likelihood import f_statistic
from cw_dnn.networks.weights import StoredNetwork
from cw_dnn.store.tensors import Format

WEIGHTS = Format("cascade weights", 1)
_EXTRA_FEATURES, _HINTS, _STRETCHES = 5, 6, 4


class CoherentHead(Head):
    """Its hints say how like the sources at the limit of detection a candidate is, and how wide its peak."""

    def __init__(self, hidden: int, extra_features: int = 0) -> None:
        super().__init__(hidden, _EXTRA_FEATURES + extra_features)
        self.population = nn.Parameter(torch.zeros(_HINTS + 1))

    @property
    def hint_weights(self) -> Tensor:
        return self.population

    def weigh(
        self,
        sums: Float[Tensor, "batch detector segment 7"],
        log_volume: Float[Tensor, " batch"],
        spread: Float[Tensor, " batch"],
        inset: Float[Tensor, " batch"],
        exposure: float,
    ) -> Evidence:
        """See `Fits` for the volume and the spread. `inset` is the distance to the nearer limit of f1dot, in errors."""
        evidence, fitted = self.describe(sums[:, :, None], spread, exposure)
        log_odds = evidence.log_odds - spread + log_volume
        power = f_statistic(sums.sum((1, 2))).clamp(min=1)
        by_detector = f_statistic(sums.sum(2))
        by_stretch = torch.stack([f_statistic(part.sum((1, 2))) for part in sums.tensor_split(_STRETCHES, 2)], 1)
        extra = [torch.asinh(log_odds / 4)]
        for parts in (by_detector, by_stretch):
            extra += [torch.log1p(parts.amax(1) / power), torch.log1p((parts.sum(1) / power - 1).clamp(min=0))]
        hints = [
            fitted.circular - 0.5,
            fitted.circular**2 - 0.33,
            fitted.log_response.clamp(-2, 2),
            spread.clamp(0, 4) - 1,
            torch.exp(-inset.clamp(min=0)) - 0.5,
            fitted.circular * (1 - 30 / power).clamp(-1, 1),
        ]
        summary = torch.cat([evidence.summary, torch.stack(extra, 1)], 1)
        return evidence._replace(log_odds=log_odds, summary=summary, hints=torch.stack(hints, 1))


class Cascade(StoredNetwork):
    """The weights hold no geometry, so one set serves any epoch, frequency, gaps and detectors."""

    form, settings_type, shipped = WEIGHTS, CascadeSettings, "cascade"

    def __init__(self, settings: CascadeSettings | None = None, seed: int = 0) -> None:
        """Build the untrained network, which gives the odds for Gaussian noise."""
        super().__init__()
        self.settings = settings or CascadeSettings()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.head = CoherentHead(self.settings.hidden)
