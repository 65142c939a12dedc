"""LALSuite's own F-statistic and amplitude estimates at given parameters."""

import math
import tempfile
from pathlib import Path
from typing import Any

import lal
import lalpulsar
import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.records import Doppler, doppler_of, records
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.calls import capture
from cw_dnn.io.lal.catalogue import catalogue_of
from cw_dnn.io.lal.fakedata import write_sfts
from cw_dnn.io.lal.states import ephemerides

MARGIN_BINS = 64  # LAL's running median and its interpolation reach nearly this far beyond a signal
_WANTED = lalpulsar.FSTATQ_2F | lalpulsar.FSTATQ_2F_PER_DET | lalpulsar.FSTATQ_FAFB


def _amplitudes(result: Any) -> list[float]:
    candidate = lalpulsar.PulsarCandidate()
    candidate.Doppler = result.doppler
    try:
        capture(
            lalpulsar.EstimatePulsarAmplitudeParams,
            *(candidate, result.refTimePhase, result.Fa[0], result.Fb[0], result.Mmunu),
        )
    except RuntimeError:  # it cannot invert the errors of an exactly circular polarisation
        return [math.nan] * 4
    plus, cross = candidate.Amp.aPlus, candidate.Amp.aCross
    h0 = plus + math.sqrt(max(plus**2 - cross**2, 0))
    return [h0, cross / h0, candidate.Amp.psi, candidate.Amp.phi0]


def column_names(timestamps: Timestamps) -> list[str]:
    return ["h0", "cosi", "psi", "phi0", "mean2F", *(f"mean2F_{name}" for name in timestamps.detectors)]


def measure(timestamps: Timestamps, spectra: Spectra, reach: Band, sources: Doppler, ref_time_gps: float) -> NDArray:
    """Return records of the amplitudes, 2F and each detector's 2F.

    `reach` holds every frequency that the sources have at the detectors, and `spectra` must be finite. Where
    they stop short of what LAL's running median reads, it is given their mirror image.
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
        data = capture(lalpulsar.CreateFstatInput, catalogue, *reach, 0, ephemerides(), options)[0]

    point = lalpulsar.PulsarDopplerParams()
    result = lalpulsar.FstatResults()
    rows = []
    point.refTime = lal.LIGOTimeGPS(ref_time_gps)
    for freq_hz, point.Alpha, point.Delta, f1dot in doppler_of(sources).tolist():
        point.fkdot[:2] = freq_hz, f1dot
        capture(lalpulsar.ComputeFstat, result, data, point, 1, _WANTED)
        each = [result.twoFPerDet(index)[0] for index in range(len(timestamps.detectors))]
        rows.append([*_amplitudes(result), result.twoF[0], *each])
    return records(**dict(zip(column_names(timestamps), np.transpose(rows), strict=True)))
