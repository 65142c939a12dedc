import numpy as np
import pytest
from helpers import START, lal_program

from cw_dnn.io.lal.states import detector_states
from cw_dnn.signal.antenna import pattern_basis


@pytest.mark.parametrize("detector", ["H1", "K1", "L1", "V1"])
def test_antenna_patterns_give_the_snr_of_predictfstat(detector):
    options = f"--PureSignal --aPlus=1 --aCross=0 --psi=0.4 --Alpha=1.2 --Delta=0.5 --IFOs={detector} --assumeSqrtSX=1"
    times = f"--minStartTime={START} --duration=21600 --Tsft=1800"
    oracle = pytest.approx(float(lal_program("lalpulsar_PredictFstat", *f"{options} {times}".split())), rel=1e-3)
    tensor = detector_states((detector,), START, 21600).tensor_at(START + 1800 * (np.arange(12) + 0.5))[0]
    a, b = pattern_basis(np.array(1.2), np.array(0.5)) @ tensor.T
    assert 1800 * ((a * np.cos(0.8) + b * np.sin(0.8)) ** 2).sum() == oracle
    assert 1800 * ((a * np.cos(0.8) - b * np.sin(0.8)) ** 2).sum() != oracle  # control: the other sign
