from typing import NamedTuple

import numpy as np
import pytest
from helpers import SQRT_SN, START, bins_around, joined, lal_program, source, stamps

from cw_dnn.benchmark.cases import bin_size
from cw_dnn.followup.run import follow_up
from cw_dnn.io.lal.fakedata import simulate, write_sfts
from cw_dnn.signal.tones import line_tones

TIMES = stamps(864000, detectors=("H1", "L1"))
LOUD, FAINT = source(60.005, 20, START, 1.05, 0.55), source(60.012, 45, START, 1.06, 0.56, -2e-11, 0.6)
LINE_HZ = 60.025


class Days(NamedTuple):
    folder: object
    sfts: str
    loud: object = LOUD
    faint: object = FAINT
    line_hz: float = LINE_HZ


@pytest.fixture(scope="package")
def days(tmp_path_factory):
    """Ten days with two sources and a line in H1, and Weave's toplists of the sources, of the line and of noise."""
    folder = tmp_path_factory.mktemp("days")
    bins = bins_around(60.02, TIMES, 0.15)
    spectra = simulate(TIMES, bins, joined(LOUD, FAINT), SQRT_SN, 15)
    spectra.bins[:] += line_tones(np.random.default_rng(0), TIMES, 0, LINE_HZ, 0.2 * bin_size(TIMES), 0).in_sfts(
        bins, 1800
    )
    write_sfts(TIMES, spectra, folder)
    setup = f"--first-segment={START}/86400 --segment-count=10 --ref-time={START} --detectors=H1,L1"
    lal_program("lalpulsar_WeaveSetup", *setup.split(), f"--output-file={folder}/setup.fits")
    search = f"--setup-file={folder}/setup.fits --sft-files={folder}/*.sft --alpha=1.04/0.03 --delta=0.54/0.03"
    search += " --f1dot=-1e-10,0 --semi-max-mismatch=0.5 --coh-max-mismatch=0.3"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAL_FSTAT_FFT_PLAN_MODE", "ESTIMATE")
        for name, freq, rows in (
            ("sources", "60/0.015", 600),
            ("line", "60.016/0.02", 50),
            ("noise", "60.05/0.01", 50),
        ):
            more = f"--freq={freq}", f"--toplist-limit={rows}", f"--output-file={folder}/{name}.fits"
            lal_program("lalpulsar_Weave", *search.split(), *more)
    return Days(folder, f"{folder}/*.sft")


@pytest.fixture(scope="package")
def followed(days):
    return follow_up(days.sfts, days.folder / "sources.fits", threads=1)
