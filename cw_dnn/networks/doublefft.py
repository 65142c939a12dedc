"""The learned part of cw_dnn's own doublefft network, and its weights file."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from cw_dnn.core.settings import DoubleFFTSettings
from cw_dnn.networks.cascade import CoherentHead
from cw_dnn.networks.head import Evidence
from cw_dnn.networks.weights import StoredNetwork
from cw_dnn.store.tensors import Format

WEIGHTS = Format("doublefft weights", 1)
_LINE_FEATURES = 3


class LineHead(CoherentHead):
    """The cascade's head, told also how much was subtracted as lines along the candidate's track."""

    def __init__(self, hidden: int) -> None:
        super().__init__(hidden, _LINE_FEATURES)
        output = nn.Linear(hidden // 2, 1)
        nn.init.zeros_(output.weight)
        nn.init.zeros_(output.bias)
        self.line = nn.Sequential(nn.Linear(_LINE_FEATURES, hidden // 2), nn.SiLU(), output)

    def gather(
        self,
        sums: Float[Tensor, "batch detector stretch 7"],
        log_volume: Float[Tensor, " batch"],
        disturbance: Float[Tensor, "batch 2"],
        exposure: float,
    ) -> Evidence:
        usual = torch.ones_like(log_volume)
        evidence = self.weigh(sums, log_volume, usual, usual, exposure)
        loudness = torch.log1p(evidence.log_odds.clamp(min=0)[:, None] / 30)
        return evidence._replace(summary=torch.cat([evidence.summary, disturbance, loudness], 1))

    def line_odds(self, evidence: Evidence) -> Float[Tensor, " batch"]:
        """Return the log-odds that a line crosses the candidate. Untrained, they follow the power subtracted."""
        features = evidence.summary[:, -_LINE_FEATURES:]
        return 8 * features[:, 0].clamp(max=1.5) - 4 + 4 * self.line(features)[:, 0]


class DoubleFFT(StoredNetwork):
    """The weights hold no geometry, so one set serves any epoch, span, frequency, gaps and detectors."""

    form, settings_type, shipped = WEIGHTS, DoubleFFTSettings, "doublefft"

    def __init__(self, settings: DoubleFFTSettings | None = None, seed: int = 0) -> None:
        """Build the untrained network, which gives the odds for Gaussian noise."""
        super().__init__()
        self.settings = settings or DoubleFFTSettings()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.head = LineHead(self.settings.hidden)

    def forward(self, evidence: Evidence) -> Float[Tensor, "batch 4"]:
        """Return logits for the paper's four classes. A signal and a line are judged apart."""
        signal, line = self.head(evidence), self.head.line_odds(evidence)
        return torch.stack([torch.zeros_like(line), signal, line, signal + line], 1)
