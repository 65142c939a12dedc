import numpy as np
import pytest
import torch

from cw_dnn.papers.dreissigacker2019.stems import Mixed, chirps
from cw_dnn.papers.dreissigacker2019.teacher import Teacher, tracks_of

BINS = 256
TIME = torch.fft.fftfreq(BINS)  # in spans, from the middle


def chirp(middle, slope):
    """Return the spectrum of a signal of unit energy, whose frequency in bins is middle + slope x time."""
    return torch.fft.fft(torch.exp(2j * torch.pi * (middle + slope * TIME / 2) * TIME))[None, None] / BINS


def test_a_track_is_the_frequency_in_each_stretch():
    expected = 100 + 60 * ((np.arange(8) + 0.5) / 8 - 0.5)
    assert tracks_of(chirp(100, 60), 8)[0].numpy() == pytest.approx(expected, abs=1)


def test_the_filter_that_answers_most_has_the_signals_slope():
    stem = Mixed(chirps(4 * 9, 1, 96, 4, 135.0), 1, 1, 4)
    for slope, place in ((-120, 0), (0, 4), (60, 6)):
        power = stem.power(torch.view_as_real(chirp(128, slope)))[0, :, 0]
        assert power.amax(0).view(4, 9).argmax(1).tolist() == [place] * 4
        assert power[:, 9 + place].argmax().item() == pytest.approx(128 - slope / 8, abs=1.5)


def test_a_filters_power_has_a_mean_of_one_in_noise():
    noise = torch.randn(200, 2, BINS, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    power = Mixed(chirps(12, 2, 32, 3, 40.0), 8, 2, 4).power(torch.view_as_real(noise))
    assert power[:, 2:-2].mean().item() == pytest.approx(1, abs=0.03)


def test_the_teacher_rewards_the_true_place_and_track():
    teacher = Teacher(torch.cat([chirp(100, slope) for slope in (-80, 0, 80)]), 1e5, 3, 20)

    def loss(position, track):
        odds = torch.zeros(1, 16, 3)
        odds[0, position, track] = 10
        return teacher.loss(odds, torch.tensor([2]), torch.tensor([40])).item()

    assert loss(7, 2) < 0.5 and min(loss(5, 2), loss(7, 0)) > 9
