"""Simulated data for the tests. Every signal and all SFT noise come from LALSuite."""

import subprocess
import sysconfig
from pathlib import Path

import numpy as np

from cw_dnn.core.observation import Timestamps
from cw_dnn.core.region import Band, Region
from cw_dnn.core.settings import TrackNetSettings
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.motion import Motion
from cw_dnn.geometry.plan import Plan
from cw_dnn.lalio.fakedata import simulate, write_sfts
from cw_dnn.lalio.states import states_for

START = 1238166018
SQRT_SN = 1e-23
REPOSITORY = Path(__file__).parents[1]


def stamps(span=1e5, timebase=1800, detectors=("H1",), start=START, gaps=False):
    """With gaps, a third of the SFTs are missing and the rest are off any common grid."""
    starts = {}
    for index, name in enumerate(detectors):
        times = start + np.arange(0, span - timebase + 1, timebase)
        if gaps:
            stretch = (np.arange(len(times)) * 12) // len(times)
            times = (times + 37 * stretch + 11 * index)[(stretch + index) % 3 != 1]
        starts[name] = times
    return Timestamps.from_gps(starts, float(timebase))


def source(freq, depth, ref_time, alpha=2.1, delta=0.6, f1dot=-4e-11, cos_iota=0.3, psi=0.2):
    values = freq, f1dot, alpha, delta, SQRT_SN / depth, cos_iota, psi, 1.0
    return Sources(*np.array(values)[:, None], ref_time_gps=ref_time)


def bins_around(freq, timestamps, half_width=0.3):
    return range(*(round((freq + sign * half_width) * timestamps.timebase_s) for sign in (-1, 1)))


def make_sfts(folder, timestamps, freq, sources=None, seed=0, half_width=0.3, window="rectangular", edit=None):
    """Write SFT files and return their pattern. `edit` may change the bins in place first."""
    spectra = simulate(timestamps, bins_around(freq, timestamps, half_width), sources, SQRT_SN, seed, window)
    if edit:
        edit(spectra.bins)
    folder.mkdir(exist_ok=True)
    write_sfts(timestamps, spectra, folder, window)
    return f"{folder}/*.sft"


def make_plan(timestamps, freq, region=None, weight=None):
    motion, band = Motion(states_for(timestamps), timestamps, timestamps.middle_gps), Band(freq, freq + 0.05)
    weight = np.ones(len(timestamps)) if weight is None else weight
    return Plan.build(motion, region or Region(), band, weight, TrackNetSettings()), band


def lal_program(name, *options):
    program = Path(sysconfig.get_path("scripts")) / name
    return subprocess.run([program, *options], capture_output=True, text=True, check=True).stdout
