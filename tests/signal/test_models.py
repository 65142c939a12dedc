"""Each phase model is held to LAL's signals."""

from dataclasses import replace

import lal
import lalpulsar
import numpy as np
import pytest
from helpers import START, stamps

from cw_dnn.band.setup import Setup
from cw_dnn.data.records import columns_of, records
from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.targets import YEAR_S, Orbit, Remnant, Transient
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.io.lal.parfile import ParFile
from cw_dnn.io.lal.states import ephemerides, time_vector
from cw_dnn.search.target import model_for, timed_pulsar

TIMES = stamps(8e6, detectors=("H1", "L1")).take(np.arange(2 * 4444) % 41 == 0)
BAND, POINT = Band(300, 300.05), Region((4.2757, 4.2757), (-0.273, -0.273), (0, 0))
NODE = START - 3e7
REGIONS = {
    "f2dot": Region(f1dot_hz_s=(-9e-9, -8e-9), f2dot_hz_s2=(2e-18, 1e-17)),
    "an age": replace(POINT, remnant=Remnant(900 * YEAR_S, (2, 7))),
    "Sco X-1": replace(POINT, orbit=Orbit((1.44, 3.25), (68023.85, 68023.95), (NODE - 300, NODE + 300))),
    "an eccentric orbit with spin-down": replace(
        POINT, f1dot_hz_s=(-3e-9, -2e-9), orbit=Orbit((2, 3), (2e5, 2e5 + 300), (NODE, NODE + 2e5), 0.3, 1.1)
    ),
    "a rectangular transient": replace(POINT, transient=Transient((START + 1e6, START + 2e6), (2e6, 3e6))),
    "an exponential one": replace(POINT, transient=Transient((START + 1e6, START + 2e6), (1e6, 2e6), "exp")),
}


def drawn(name, count=1):
    setup = Setup(model_for(TIMES, REGIONS[name], START - 1e6))
    return setup, setup.draw(np.random.default_rng(3), count, BAND, 1e-23)


def overlap(first, second):
    first, second = (each.astype(complex) for each in (first, second))
    return np.vdot(first, second) / np.linalg.norm(first) / np.linalg.norm(second)


@pytest.mark.parametrize("name", REGIONS)
def test_the_waveform_is_lals(name):
    setup, source = drawn(name)
    bins = setup.sweep.reach(BAND).widened(0.2).bins(1800)
    lals = simulate(TIMES, bins, source).bins

    def ours(sources):
        spectra = Spectra(np.zeros_like(lals), bins.start)
        setup.waveform.add_sources(spectra, sources, setup.tapers(128, BAND))
        return spectra.bins

    assert abs(overlap(ours(source), lals)) > 0.99
    assert np.linalg.norm(ours(source) * 1e20) == pytest.approx(np.linalg.norm(lals * 1e20), rel=0.01)
    key = next(iter(source.further))
    wrong = {key: source.further[key] + 1e6 if key == "transient_start" else 1.1 * source.further[key]}
    assert abs(overlap(ours(replace(source, further=source.further | wrong)), lals)) < 0.9  # control


@pytest.mark.parametrize("name", list(REGIONS)[:4])
def test_the_terms_the_parameters_and_the_hull_agree_with_the_phase(name):
    setup, sources = drawn(name, 50)
    model, doppler = setup.model, sources.doppler
    at, coordinates = setup.within_sfts, model.coordinates(doppler)
    for key, values in columns_of(model.doppler(coordinates)).items():
        assert values == pytest.approx(doppler[key], rel=1e-9, abs=0), key

    shapiro = coordinates[:, :1] * at.shapiro_s(coordinates[:, 1:4] / coordinates[:, :1])
    summed = model.coefficients(coordinates, 299.9) @ model.terms(at)[0].T + shapiro
    assert np.ptp(summed - model.phase(coordinates, at, 299.9), axis=1).max() < 0.02
    later = model.positions(np.tile(TIMES.detector_index, 3), at.time_s + 1)
    slope = model.phase(coordinates, later, 299.9) - model.phase(coordinates, at, 299.9)
    seen_hz = 299.9 + model.coefficients(coordinates, 299.9) @ model.terms(at)[1].T
    assert np.abs(seen_hz - 299.9 - slope).max() < 2e-5
    low, high = setup.sweep.reach(BAND)
    assert low - 1e-4 < seen_hz.min() and seen_hz.max() < high + 1e-4

    hull = model.hull(BAND)
    assert (np.abs(coordinates[:, 4:] - hull.mean(1)) <= 0.5001 * np.ptp(hull, axis=1)).all()
    assert model.touches(coordinates[:, 4:], 1e-6 * np.ptp(hull, axis=1), BAND).all()

    for index, key in enumerate(model.parameters[:8]):
        step = 1e-4 * min(np.ptp(doppler[key]), 1) or 1e-6 * abs(doppler[key][0]) or 1e-15
        moved = records(**columns_of(doppler) | {key: doppler[key] + max(step, 1e-11 * abs(doppler[key][0]))})
        change = model.coordinates(moved) - coordinates
        expected = model.jacobian(doppler)[..., index] * (moved[key] - doppler[key])[:, None]
        scale = np.abs(model.basis(at)[0]).max(0)
        assert np.abs((change - expected) * scale).max() < 1e-3 * np.abs(change * scale).max() + 1e-5, key


SPIN = "RAJ 05:34:31.97\nDECJ +22:00:52.07\nF0 129.66\nF1 -3.7e-10\nF2 1.1e-19\nF3 7.5e-27\nPEPOCH 58000\n"
SOLUTIONS = {
    "TCB": "UNITS TCB\nEPHEM DE421",
    "proper motion": "UNITS TDB\nPMRA -900\nPMDEC 500\nPOSEPOCH 53000\nPX 6",
    "glitches": "UNITS TDB\nGLEP_1 58500\nGLF0_1 1e-6\nGLEP_2 58620.3\nGLPH_2 0.3\nGLF0_2 2e-6\nGLF1_2 -1e-13\n"
    "GLF0D_2 1e-6\nGLTD_2 9",
    "BT": "UNITS TDB\nBINARY BT\nPB 0.7\nA1 2.35\nECC 0.6\nOM 70\nT0 58484.2\nOMDOT 4",
    "DD": "UNITS TCB\nBINARY DD\nPB 12.3\nA1 9.2\nECC 0.01\nOM 270\nT0 58484.2\nM2 0.3\nSINI 0.99",
    "ELL1": "UNITS TDB\nBINARY ELL1\nPB 0.2\nA1 0.35\nEPS1 1e-5\nEPS2 2e-5\nTASC 58484.2",
    "waves": "UNITS TDB\nWAVE_OM 0.02\nWAVEEPOCH 58000\nWAVE1 0.003 -0.002\nWAVE2 0.001 0.002",
}


@pytest.mark.parametrize("name", SOLUTIONS)
def test_a_timing_solutions_phase_is_lals(tmp_path, name):
    (path := tmp_path / "a.par").write_text(f"{SPIN}{SOLUTIONS[name]}\n")
    model, (freq_hz, _) = timed_pulsar(TIMES, ParFile(path), 0, None, TIMES.middle_gps)
    source = Setup(model).draw(np.random.default_rng(0), 1, Band(freq_hz, freq_hz), 1).doppler
    gps = START + np.sort(np.random.default_rng(0).integers(7.9e6, size=300)).astype(float)
    at = model.positions(np.ones(len(gps), int), gps - TIMES.middle_gps)
    is_tcb = "TCB" in SOLUTIONS[name]
    tables = (
        ephemerides("DE421" if name == "TCB" else "DE405"),
        lalpulsar.InitTimeCorrections(f"{'te405' if is_tcb else 'tdb'}_2000-2040.dat.gz"),
        lalpulsar.TIMECORRECTION_TCB if is_tcb else lalpulsar.TIMECORRECTION_TDB,
    )
    solution, site = lalpulsar.ReadTEMPOParFile(str(path)), lalpulsar.GetSiteInfo("L1")
    times, zeros = time_vector(gps), lal.CreateREAL8Vector(len(gps))
    zeros.data[:] = 0
    delays = lalpulsar.HeterodynedPulsarGetSSBDelay(solution, times, site, *tables)

    def difference(other, *parts):
        return lalpulsar.HeterodynedPulsarPhaseDifference(solution, other, times, 2, *parts, site, *tables).data

    # Without another solution LAL gives minus the spin's phase, but plus the rest. So the rest is asked for apart.
    lals = difference(None, None, 1, None, "BINARY" in SOLUTIONS[name], None, 0, None, 0)
    if name in ("glitches", "waves"):
        rest = (zeros, 1, None, 0) if name == "glitches" else (None, 0, zeros, 1)
        lals = lals - difference(solution, delays, 0, None, 0, *rest)

    def coherence(model, at):
        return abs(np.exp(2j * np.pi * (model.phase(model.coordinates(source)[0], at, 0) + lals)).mean())

    assert coherence(model, at) > 0.998
    plain = model_for(TIMES, model.region, TIMES.middle_gps)
    assert coherence(plain, plain.positions(np.ones(len(gps), int), at.time_s)) < 0.9  # control
    assert model.motion.doppler[0] < 1e-8 and abs(np.mean(at.clock_rate)) < 1e-4
