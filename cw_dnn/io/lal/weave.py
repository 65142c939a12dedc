"""Running LALSuite's own all-sky search, `lalpulsar_Weave`."""

import itertools
import math
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.records import DOPPLER, columns_of, records, unlocated
from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.targets import Range
from cw_dnn.io.handover import TWO_F
from cw_dnn.io.lal.fakedata import write_sfts
from cw_dnn.io.lal.parse import VERSIONS

SHORTEST_SEGMENT_S = 81000  # WeaveSetup refuses less, so shorter data sit inside a segment this long
_POINT = {"freq": 1e-9, "f1dot": 1e-20, "alpha": 1e-6, "delta": 1e-6}  # a sky search refuses zero widths


class WeaveRun(NamedTuple):
    toplist: NDArray  # records of Doppler parameters and 2F, as the `score`, loudest first
    templates: int
    cpu_s: float  # of the search itself, without loading the data


def run_program(name: str, *options: str, brief: bool = False) -> None:
    """Run a LALSuite program, preferring the one beside this Python. A `brief` run skips 2 s of tuning its FFTs."""
    program = shutil.which(name, path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]))
    if program is None:
        raise InputError(f"{name} is not on PATH. Install LALSuite's programs, as `pip install lalsuite` does.")
    environment = {**({"LAL_FSTAT_FFT_PLAN_MODE": "ESTIMATE"} if brief else {}), **os.environ}
    done = subprocess.run(
        [program, *options], env=environment, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode:
        causes = [line for line in done.stderr.splitlines() if "[normal]" not in line and line.strip()]
        cause = re.sub(r"^XLAL Error - \S+ \(.*?\): ", "", causes[0]) if causes else f"exit status {done.returncode}"
        raise InputError(f"{name} failed: {cause}. If it lacks frequency bins, use wider SFTs or a narrower `freq`.")


def _option(name: str, ends: Range, widen: bool) -> str:
    low, high = map(float, ends)
    if widen and low == high:
        low, high = (low - _POINT[name], high) if name == "delta" and high > 0 else (low, high + _POINT[name])
    return f"--{name}={low!r},{high!r}"


def _boxes(band: Band, region: Region) -> list[list[str]]:
    """Return the options for each piece of a search. Weave takes at most half a turn of right ascension."""
    sky = not region.is_sky_point
    spins = [_option("freq", band, sky), _option("f1dot", region.f1dot_hz_s, sky)]
    if np.ptp(region.alpha_rad) >= 2 * math.pi and np.ptp(region.delta_rad) >= math.pi:
        return [spins]
    edges = np.linspace(*region.alpha_rad, int(np.ptp(region.alpha_rad) / math.pi) + 2)
    delta = _option("delta", region.delta_rad, sky)
    return [[*spins, _option("alpha", alpha, sky), delta] for alpha in itertools.pairwise(edges)]


@dataclass(eq=False)
class Weave:
    """Searches of one set of timestamps. Threads may share one."""

    timestamps: Timestamps
    ref_time_gps: float
    mismatch: float
    known_sqrt_sn: float | None = None  # by default Weave estimates it, by a running median
    padded: bool = True  # by default Weave lays templates well beyond the range of spin-down

    def __post_init__(self) -> None:
        timestamps = self.timestamps
        self._folder = tempfile.TemporaryDirectory(prefix="cwdnn-weave-")
        self._setup = Path(self._folder.name) / "setup.fits"
        length = max(math.ceil(timestamps.span_s) + 2, SHORTEST_SEGMENT_S)
        run_program(
            "lalpulsar_WeaveSetup",
            f"--first-segment={math.floor(timestamps.middle_gps - length / 2)}/{length}",
            f"--ref-time={self.ref_time_gps:.9f}",
            f"--detectors={','.join(timestamps.detectors)}",
            f"--output-file={self._setup}",
        )

    @property
    def identity(self) -> str:
        return f"Weave {VERSIONS['LALPulsar']}, mismatch {self.mismatch}"

    def _run(self, folder: str, band: Band, region: Region, limit: int, *options: str, brief: bool = False) -> WeaveRun:
        output, runs = Path(folder) / "out.fits", []
        if self.known_sqrt_sn:
            options += (
                "--Fstat-assume-sqrtSX=" + ",".join([repr(self.known_sqrt_sn)] * len(self.timestamps.detectors)),
            )
        if not self.padded:
            options += ("--strict-spindown-bounds",)
        for box in _boxes(band, region):
            common = (
                f"--setup-file={self._setup}",
                f"--output-file={output}",
                f"--semi-max-mismatch={self.mismatch}",
            )
            run_program("lalpulsar_Weave", *common, f"--toplist-limit={limit}", *box, *options, brief=brief)
            with fits.open(output, memmap=False) as hdus:
                header = hdus[0].header
                rows = hdus[f"{TWO_F}_toplist"].data if len(hdus) > 1 else None
                toplist = records(**columns_of(unlocated([])), score=np.empty(0))  # a simulated search has none
                if rows is not None:
                    fixed = np.full(len(rows), region.f1dot_hz_s[0])
                    found = {name: rows[name].astype(float) if name in rows.names else fixed for name in DOPPLER}
                    toplist = records(**found, score=rows[TWO_F].astype(float))
                runs.append(WeaveRun(toplist, header["NSEMITPL"], header["CPU TOTAL"]))
        toplist = np.concatenate([run.toplist for run in runs])
        toplist = toplist[np.argsort(-toplist["score"], kind="stable")[:limit]]
        return WeaveRun(toplist, sum(run.templates for run in runs), sum(run.cpu_s for run in runs))

    def search(
        self, spectra: Spectra, band: Band, region: Region, limit: int, seed: int | None = None, brief: bool = False
    ) -> WeaveRun:
        """Search SFT bins. A seed shifts Weave's lattice at random."""
        shift = () if seed is None else ("--lattice-rand-offset", f"--rand-seed={seed}")
        with tempfile.TemporaryDirectory(prefix="cwdnn-weave-") as folder:
            paths = write_sfts(self.timestamps, spectra, Path(folder))
            return self._run(
                folder, band, region, limit, f"--sft-files={';'.join(map(str, paths))}", *shift, brief=brief
            )

    def count(self, band: Band, region: Region) -> int:
        """Count a search's templates with `--simulate-search`, which takes a tenth as long as the search."""
        with tempfile.TemporaryDirectory(prefix="cwdnn-weave-") as folder:
            return self._run(folder, band, region, 1, "--simulate-search").templates
