"""The engine's sums written plainly, in double precision and straight from the samples, and data to try them on."""

import math
from functools import cache

import numpy as np
from helpers import SQRT_SN, bins_around, source, stamps

from cw_dnn.conditioning.rebuild import Rebuilder
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.region import Band, Region
from cw_dnn.engine.atoms import sampling_for
from cw_dnn.engine.schedule import Planner, Schedule, Tuning
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.io.lal.states import states_for
from cw_dnn.signal.antenna import angles, pattern_basis
from cw_dnn.signal.phase import SKY, IsolatedStar

RUN = stamps(3e6, detectors=("H1", "L1"), gaps=True)
BAND = Band(40.0, 40.02)
REGION = Region(f1dot_hz_s=(-1e-9, 1e-10))


@cache
def run_states():
    return states_for(RUN)


def star(region=REGION, ref_time=RUN.middle_gps):
    return IsolatedStar(run_states(), RUN, ref_time, region)


@cache
def schedule(region=REGION, coherence_s=30000, ref_time=RUN.middle_gps, cpu_s=0.1):
    sampling = sampling_for(RUN, np.ones(len(RUN)), 96)
    return Schedule.build(Planner(star(region, ref_time), sampling, BAND, Tuning()), coherence_s, cpu_s, math.inf)


@cache
def series_with(depth):
    """Return LAL's noise and source as a series, and the source's coordinates."""
    truth = source(40.011, depth, RUN.middle_gps, f1dot=-4e-10)
    white = whiten(simulate(RUN, bins_around(40.01, RUN, 0.08), truth, SQRT_SN, 3), RUN)
    series = Rebuilder(schedule().first.grid.sampling)(white.spectra, round(40.01 * 1800) - 48)
    return series, star().coordinates(truth.doppler)[0]


@cache
def _tracks(sampling):
    return [star().positions(np.full(sampling.length, index), sampling.time_s) for index in range(len(RUN.detectors))]


def stokes(series, coordinates, edges_s, towards=None):
    """Return (segment, 4): I, Q, U and V along one template, in channels of independent unit noise.

    `edges_s` count from the start. The antenna patterns are those `towards` other coordinates, if given.
    """
    sampling, model = schedule().first.grid.sampling, star()
    patterns = np.array([track.tensor for track in _tracks(sampling)])
    patterns = patterns @ pattern_basis(*angles((coordinates if towards is None else towards)[SKY])).T
    gram = np.einsum("dt,dta,dtb->ab", sampling.sample_weight, patterns, patterns)
    coefficients = model.coefficients(coordinates[None], series.heterodyne_hz)[0]
    cycles = np.array([model.terms(track)[0] @ coefficients for track in _tracks(sampling)])
    still = series.samples * np.exp(-2j * np.pi * cycles)
    channels = np.linalg.solve(np.linalg.cholesky(gram), np.einsum("dt,dta->at", still, patterns))
    a, b = np.add.reduceat(channels, np.rint(np.asarray(edges_s) / sampling.step_s).astype(int), 1)
    cross = 2 * a.conj() * b
    return np.column_stack([abs(a) ** 2 + abs(b) ** 2, abs(a) ** 2 - abs(b) ** 2, cross.real, cross.imag])


def best_power(stokes_sum):
    return (stokes_sum[0] + np.linalg.norm(stokes_sum[1:])) / 2
