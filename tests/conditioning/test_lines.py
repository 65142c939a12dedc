import numpy as np
import pytest
from helpers import SQRT_SN, stamps

from cw_dnn.conditioning.line_patterns import without_line_patterns
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.signal.noise import complex_noise
from cw_dnn.signal.tones import line_tones

TIMES, BINS = stamps(4e6, detectors=("H1", "L1"), gaps=True), range(179900, 180100)


@pytest.mark.parametrize(
    ("freqs", "amplitude", "wander"),
    [
        ([100.0002], 10, 0),
        ([100.0002], 0.1, 0),
        ([100.01], 1, 2e-4),
        ([99.98, 100.0001, 100.0202], 1, 0),
        ([100.0603], 10, 0),
    ],
    ids=["loud", "faint", "wandering", "comb", "outside the band"],
)
def test_lines_go_and_the_noise_stays(freqs, amplitude, wander):
    rng = np.random.default_rng(0)
    noise = complex_noise(rng, (len(TIMES), len(BINS)))
    lines = sum(
        line_tones(rng, TIMES, 1, freq, float(amplitude), float(wander)).in_sfts(BINS, 1800.0) for freq in freqs
    )
    white = whiten(Spectra(noise + lines, BINS.start), TIMES)
    (cleaned, removed), own = without_line_patterns(white), TIMES.detector_index == 1

    def along_lines(bins):
        return (abs((bins * lines.conj()).sum(1)[own]) ** 2 / (abs(lines[own]) ** 2).sum(1)).mean()

    assert along_lines(cleaned.spectra.bins) < 1 and along_lines(white.spectra.bins) > 5
    kept = cleaned.spectra.bins[own]
    assert abs(np.vdot(kept, noise[own])) > 0.95 * np.linalg.norm(kept) * np.linalg.norm(noise[own])
    assert not removed[0].any()


@pytest.mark.parametrize("window", ["rectangular", "hann"])
def test_noise_alone_is_left_alone(window):
    white = whiten(simulate(TIMES, BINS, None, SQRT_SN, 0, window), TIMES)
    assert without_line_patterns(white).removed is None
