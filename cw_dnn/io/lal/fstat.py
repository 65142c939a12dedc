"""LALSuite's own F-statistic and amplitude estimates at given parameters."""

import math
import tempfile
from pathlib import Path
from typing import Any

import lalpulsar
import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.records import TRANSIENT, Doppler, as_dicts, doppler_of, records
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.data.targets import Transient
from cw_dnn.io.lal.calls import capture
from cw_dnn.io.lal.catalogue import catalogue_of
from cw_dnn.io.lal.doppler import set_doppler
from cw_dnn.io.lal.fakedata import write_sfts
from cw_dnn.io.lal.states import ephemerides

MARGIN_BINS = 64  # LAL's running median and its interpolation reach nearly this far beyond a signal
_WANTED = lalpulsar.FSTATQ_2F | lalpulsar.FSTATQ_2F_PER_DET | lalpulsar.FSTATQ_FAFB


def _amplitudes(result: Any, fa: complex, fb: complex) -> list[float]:
    candidate = lalpulsar.PulsarCandidate()
    candidate.Doppler = result.doppler
    try:
        capture(
            lalpulsar.EstimatePulsarAmplitudeParams,
            *(candidate, result.refTimePhase, fa, fb, result.Mmunu),
        )
    except RuntimeError:  # it cannot invert the errors of an exactly circular polarisation
        return [math.nan] * 4
    plus, cross = candidate.Amp.aPlus, candidate.Amp.aCross
    h0 = plus + math.sqrt(max(plus**2 - cross**2, 0))
    return [h0, cross / h0, candidate.Amp.psi, candidate.Amp.phi0]


def _gram(result: Any) -> list[float]:
    return [result.Mmunu.Ad, result.Mmunu.Bd, result.Mmunu.Cd]


def _steady(result: Any) -> list[float]:
    each = [result.twoFPerDet(index)[0] for index in range(result.numDetectors)]
    return [*_amplitudes(result, result.Fa[0], result.Fb[0]), result.twoF[0], *each, *_gram(result)]


def _two_f(sums: NDArray) -> float:
    fa, fb, (aa, bb, ab) = *sums[:2], sums[2:].real
    determinant = aa * bb - ab**2
    return lalpulsar.ComputeFstatFromFaFb(fa, fb, aa, bb, ab, 0, 1 / determinant) if determinant > 0 else math.nan


def _windowed(result: Any, timestamps: Timestamps, envelope: NDArray) -> list[float]:
    """Sum LAL's atoms, one for each SFT, within a transient's window, as its transient statistic does."""
    by_detector = np.zeros((len(timestamps.detectors), 5), complex)
    for sums, own, vector in zip(by_detector, timestamps.by_detector, result.multiFatoms[0].data, strict=True):
        during, atoms = np.flatnonzero(envelope[own]), vector.data
        values = [(x.Fa_alpha, x.Fb_alpha, x.a2_alpha, x.b2_alpha, x.ab_alpha) for x in atoms[during]]
        sums += (np.reshape(values, (-1, 5)) * envelope[own][during, None] ** [1, 1, 2, 2, 2]).sum(0)
    whole, matrix = by_detector.sum(0), result.Mmunu
    if math.isnan(two_f := _two_f(whole)):
        return [math.nan] * (8 + len(by_detector))
    matrix.Ad, matrix.Bd, matrix.Cd = whole[2:].real
    matrix.Dd = matrix.Ad * matrix.Bd - matrix.Cd**2
    return [*_amplitudes(result, *whole[:2]), two_f, *map(_two_f, by_detector), *_gram(result)]


def column_names(timestamps: Timestamps) -> list[str]:
    return ["h0", "cosi", "psi", "phi0", "mean2F", *(f"mean2F_{name}" for name in timestamps.detectors)]


def measure(
    timestamps: Timestamps,
    spectra: Spectra,
    reach: Band,
    sources: Doppler,
    ref_time_gps: float,
    transient: Transient | None = None,
) -> NDArray:
    """Return records of the amplitudes, 2F, each detector's 2F, and the `gram`: the noise covariances aa, bb and ab.

    The sources are isolated. `reach` holds every frequency that they have at the detectors, and `spectra` must be
    finite. Where those stop short of what LAL's running median reads, it is given their mirror image.
    """
    low, high = (round(edge * timestamps.timebase_s) for edge in reach)
    part = spectra.cut(range(low - MARGIN_BINS, high + MARGIN_BINS))
    before = part.first_bin - (low - MARGIN_BINS)
    after = high - low + 2 * MARGIN_BINS - before - part.bins.shape[1]
    padded = Spectra(np.pad(part.bins, ((0, 0), (before, after)), "reflect"), low - MARGIN_BINS)
    options = lalpulsar.FstatOptionalArgs(lalpulsar.FstatOptionalArgsDefaults)
    options.allowedMismatchFromSFTLength = 1e9  # report what LAL finds, however long the SFTs
    with tempfile.TemporaryDirectory(prefix="cwdnn-fstat-") as folder:
        catalogue = catalogue_of(write_sfts(timestamps, padded, Path(folder)), None)
        data = capture(lalpulsar.CreateFstatInput, catalogue, *reach, 0.0, ephemerides(), options)[0]

    point = lalpulsar.PulsarDopplerParams()
    result = lalpulsar.FstatResults()
    rows = []
    for source in as_dicts(doppler_of(sources)):
        set_doppler(point, source, ref_time_gps)
        capture(
            lalpulsar.ComputeFstat, result, data, point, 1, _WANTED | lalpulsar.FSTATQ_ATOMS_PER_DET * bool(transient)
        )
        if transient:
            time_s = timestamps.first_gps + timestamps.offset_s + timestamps.timebase_s / 2 - source[TRANSIENT[0]]
            rows.append(_windowed(result, timestamps, transient.envelope(time_s / source[TRANSIENT[1]])))
        else:
            rows.append(_steady(result))
    values = np.array(rows)
    return records(**dict(zip(column_names(timestamps), values.T[:-3], strict=True)), gram=values[:, -3:])
