"""The posterior samples of some groups, in LALSuite's units and at the reference time."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from cw_dnn.band.data import EngineData
from cw_dnn.data.records import Doppler, columns_of, offsets, records
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.posterior import posterior
from cw_dnn.signal.amplitudes import AMPLITUDES, circular_of, parameters_of
from cw_dnn.signal.phase import IsolatedStar

_HELD = 0.9
_WHITENED_TWO_F = 2e4  # from which the cleaning takes a part of a source, so that its size is taken from LAL


def _unit_h0(data: EngineData) -> float:
    """Return the h0 that has unit amplitude in the data's series."""
    sampling, usable = data.stages.sampling, data.white.usable
    heard = data.setup.windows.gain * np.sqrt(sampling.weight) * np.exp(-data.white.log_noise(data.reach) / 2)
    return 2 * math.sqrt(sampling.bins) / sampling.timestamps.timebase_s * sampling.weight.sum() / heard[usable].sum()


def samples_of(data: EngineData, stated: IsolatedStar, groups: Doppler) -> NDArray:
    """`stated` is the data's model, with the reference time of the `groups`. They may lie under lines."""
    schedule, parts = data.stages.schedule, []
    fitter, series = schedule.fitter, filter(None, (data.series, data.series_with_lines))
    views, places = [data.bound(schedule, each).atoms[fitter.grid] for each in series], stated.coordinates(groups)
    best = np.argmax([fitter.power(each, Candidates.at(places)) for each in views], 0)
    for group, place, view in zip(groups, places, best, strict=True):
        drawn, circular = posterior(np.random.default_rng(0xF0110), fitter, views[view], place)
        circular *= _unit_h0(data) * np.exp(2j * np.pi * stated.cycles_to_ref_time(drawn))[:, None]
        if group["mean2F"] > _WHITENED_TWO_F and group["h0"] > 0:
            theirs = circular_of(*(np.array(group[name]) for name in AMPLITUDES))
            circular *= np.linalg.norm(theirs) / np.linalg.norm(circular, axis=1).mean()
        doppler = columns_of(stated.doppler(drawn))
        parts.append(records(group=np.full(len(drawn), group["group"]), **doppler, **parameters_of(circular)))
    return np.concatenate(parts)


def with_sampled_errors(groups: NDArray, samples: NDArray) -> None:
    """Give the groups that have samples the errors of a Gaussian whose 90% interval holds as many of those."""
    for number in np.unique(samples["group"]).tolist():
        own = samples[samples["group"] == number]
        for name in (name for name in columns_of(own, "group") if groups[f"{name}_error"][number - 1] > 0):
            apart = np.abs(offsets(name, own[name], groups[name][number - 1]))
            groups[f"{name}_error"][number - 1] = np.quantile(apart, _HELD) / ndtri(0.5 + _HELD / 2)
