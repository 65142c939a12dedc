"""LALSuite's searches of whole runs, run on a small part of a region to measure their cost."""

import math
import re
import resource
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.fakedata import write_sfts
from cw_dnn.io.lal.weave import run_program
from cw_dnn.io.text import command_words

_NODE_SHARE = 0.4
_LOG_B = 9  # among the columns of ComputeFstatistic_v2's transient statistics


def _files(timestamps: Timestamps, spectra: Spectra, folder: str) -> str:
    return ";".join(map(str, write_sfts(timestamps, spectra, Path(folder))))


def _cpu_s(name: str, *options: str) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    run_program(name, *options)
    return used() - before


class SegmentedWeave:
    """Semi-coherent searches of one set of timestamps. The two mismatches are of the sum, and of each segment."""

    def __init__(
        self, timestamps: Timestamps, segment_s: int, mismatches: tuple[float, float], is_directed: bool = False
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="cwdnn-weave-")
        setup, segments = f"{self._folder.name}/setup.fits", f"{self._folder.name}/segments.txt"
        segment = (timestamps.offset_s // segment_s).astype(int)
        sfts = np.array([np.bincount(segment[own], minlength=segment.max() + 1) for own in timestamps.by_detector])
        is_usable = sfts.any(0) & (sfts != 1).all(0)  # Weave refuses an empty one, and a detector's lone SFT
        starts = math.floor(timestamps.first_gps) + segment_s * np.flatnonzero(is_usable)
        np.savetxt(segments, np.column_stack([starts, starts + segment_s]), "%d")
        words = command_words(segment_list=segments, detectors=timestamps.detectors, output_file=setup)
        words += command_words(ref_time=f"{timestamps.middle_gps:.9f}")
        run_program("lalpulsar_WeaveSetup", *words, *["--spindowns=2", "--metric-type=directed"] * is_directed)
        self._words = command_words(setup_file=setup, semi_max_mismatch=mismatches[0], coh_max_mismatch=mismatches[1])

    def search(self, files: list[Path], output: Path, **options: Any) -> None:
        words = command_words(sft_files=";".join(map(str, files)), output_file=output, **options)
        run_program("lalpulsar_Weave", *self._words, *words, brief="time_search" not in options)


def timed_weave(
    timestamps: Timestamps, spectra: Spectra, segment_s: int, mismatches: tuple[float, float], searches: list[dict]
) -> NDArray[np.float64]:
    """Run semi-coherent searches, each given by its options.

    Return for each its templates, its CPU time, and the part of that which went on single segments.
    """
    weave, rows = SegmentedWeave(timestamps, segment_s, mismatches, "f2dot" in searches[0]), []
    with tempfile.TemporaryDirectory(prefix="cwdnn-weave-") as folder:
        files, output = write_sfts(timestamps, spectra, Path(folder)), Path(folder, "out.fits")
        for options in searches:
            weave.search(files, output, time_search=True, **options)
            header = fits.getheader(output)
            rows.append([header["NSEMITPL"], header["CPU TOTAL"], header["CPU COH"]])
    return np.array(rows, float)


def timed_cross_correlation(
    timestamps: Timestamps, spectra: Spectra, band: Band, region: Region, lag_s: float, mismatch: float
) -> tuple[float, float]:
    """Return the CPU time of a search for a binary, with resampling, and the share of its orbits that were timed.

    It is run on one orbit, and on a row of ascending nodes in the middle of the region.
    """
    assert region.orbit
    asini_s, period_s, node_gps = region.orbit.ranges[:3]
    with tempfile.TemporaryDirectory(prefix="cwdnn-crosscorr-") as folder:
        words = command_words(
            sftLocation=_files(timestamps, spectra, folder),
            startTime=math.floor(timestamps.first_gps),
            endTime=math.ceil(timestamps.first_gps + timestamps.span_s),
            maxLag=lag_s,
            tShort=lag_s,
            resamp=True,
            **{f"mismatch{axis}": mismatch for axis in "FAPT"},
            fStart=band.low_hz,
            fBand=band.width_hz,
            alphaRad=region.alpha_rad[0],
            deltaRad=region.delta_rad[0],
            orbitAsiniSec=sum(asini_s) / 2,
            orbitPSec=sum(period_s) / 2,
            orbitTimeAsc=node_gps[0],
            toplistFilename=f"{folder}/toplist.txt",
            logFilename=f"{folder}/log.txt",
        )
        one_s, row_s = (
            _cpu_s("lalpulsar_crosscorr_v2", *words, f"--orbitTimeAscBand={share * np.ptp(node_gps)}")
            for share in (0, _NODE_SHARE)
        )
        log = dict(re.findall(r"(\w+) = (\S+)", Path(folder, "log.txt").read_text()))
    ranges = zip("APT", (asini_s, period_s, node_gps), strict=True)
    orbits = math.prod(np.ptp(ends) // float(log[f"{axis}Spacing"]) + 1 for axis, ends in ranges)
    timed = max(int(log["TemplatenumT"]) - 1, 1)
    return (row_s - one_s) * orbits / timed, timed / orbits


def transient_statistic(
    timestamps: Timestamps, spectra: Spectra, region: Region, freqs_hz: NDArray, step_s: int
) -> tuple[NDArray[np.float64], float]:
    """Return the log of ComputeFstatistic_v2's transient B-statistic at some frequencies, and its CPU time."""
    assert region.transient
    (early, late), (shortest, longest), window = region.transient
    with tempfile.TemporaryDirectory(prefix="cwdnn-transient-") as folder:
        place = np.tile([region.alpha_rad[0], region.delta_rad[0], region.f1dot_hz_s[0], 0, 0], (len(freqs_hz), 1))
        np.savetxt(f"{folder}/grid.txt", np.column_stack([freqs_hz, place]))
        words = command_words(
            DataFiles=_files(timestamps, spectra, folder),
            gridType=6,
            gridFile=f"{folder}/grid.txt",
            refTime=timestamps.middle_gps,
            outputTransientStats=f"{folder}/out.txt",
            transient_WindowType=window,
            transient_t0Epoch=round(early),
            transient_t0Band=round(late - early),
            transient_dt0=step_s,
            transient_tau=round(shortest),
            transient_tauBand=round(longest - shortest),
            transient_dtau=step_s,
        )
        cpu_s = _cpu_s("lalpulsar_ComputeFstatistic_v2", *words)
        return np.loadtxt(f"{folder}/out.txt", comments="%", ndmin=2)[:, _LOG_B], cpu_s
