"""The statistics that are a schedule of the engine and a head."""

import math
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.engine import Plan
from cw_dnn.band.engine_scan import EngineScan
from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Options, Scan, Statistic
from cw_dnn.band.template_scan import TemplateScan
from cw_dnn.band.transient_scan import TransientScan
from cw_dnn.data.observation import ANY_SPAN_S
from cw_dnn.data.records import Doppler
from cw_dnn.data.region import Band
from cw_dnn.data.series import fast_length
from cw_dnn.engine.atoms import sampling_for
from cw_dnn.engine.days import DAYS, days_choice
from cw_dnn.engine.network import Cascade
from cw_dnn.engine.odds import Odds
from cw_dnn.engine.schedule import FEWEST_SEGMENTS, LARGEST_CELL, Choice, Planner, Tuning
from cw_dnn.engine.transient_fit import TransientFitter, fitting_for
from cw_dnn.engine.transient_stage import TransientStage
from cw_dnn.io.weights import StoredNetwork

_SPARE_BINS = 1  # of the time series, beyond the band's reach and its leakage
_LIGHT_S = 60.0  # the most CPU time of a light band; a dearer one has too many peaks to hold at once
_MOST_DAYS_EFFORT = 10.0  # over a few days, more gains nothing
_PLANNED_HZ = 104.0  # one of the frequencies at which costs are counted
_CONDITIONING_S, _BAND_S = 2e-7, 0.008  # CPU time for each bin of each SFT, and for each band
_TRANSIENT_FITS_S, _PARTED_S = 0.3, 10.0  # CPU time of a band's fits; and from which its search for them is cut up
# A search of one place has far fewer templates than one of the sky, so it is planned around longer segments.
_DIRECTED_S, _BINARY_S = 4 * 86400.0, 10 * 3600.0


class EngineStatistic(Statistic):
    """As it is here, it has the cascade's head and stages."""

    spans_s = ANY_SPAN_S
    networks: ClassVar[tuple[type[StoredNetwork], ...]] = (Cascade,)
    sets_limits = fits_sources = reports_2f = True
    days_tuning, months_tuning = DAYS, Tuning()

    def __init__(self, setup: Setup, options: Options) -> None:
        super().__init__(setup, options)
        self.network: Any = (options.network or self.networks[0].load()).to(options.device)
        self._usual_plan = lru_cache(None)(lambda band: self._cost(self.plan(band, np.ones(len(setup.timestamps)))))

    def effort(self, band: Band) -> float:
        return self.options.effort

    @cached_property
    def identity(self) -> str:
        longest_s, span_s = self.options.max_coherence_s, self.setup.timestamps.span_s
        coherence = f", coherence {longest_s:g} s" if longest_s < span_s else ""
        return f"{self.network.digest}, effort {self.options.effort:g}{coherence}"

    def plan(self, band: Band, weight: NDArray) -> Plan:
        timestamps, top, settings = self.setup.timestamps, band.above_block, self.network.settings
        sampling = sampling_for(timestamps, weight, fast_length(len(self.setup.sweep.bins(top)) + _SPARE_BINS))
        longest_s = self.options.max_coherence_s
        if transient := self.setup.region.transient:  # only the atoms and the fit are used
            tuning = replace(
                self.months_tuning, fit=fitting_for(transient), fitter=TransientFitter, cell_size=LARGEST_CELL
            )
            planner = Planner(self.setup.model, sampling, top, tuning)
            coherence_s = min(planner.cheap_coherence_s, timestamps.span_s / FEWEST_SEGMENTS)
            cpu_s = TransientStage(planner.grids(coherence_s)[0], top, self.effort(top)).cpu_s + _TRANSIENT_FITS_S
            return Plan(Choice(planner, coherence_s, cpu_s), longest_s, True)
        if self.setup.model.is_days and longest_s >= timestamps.span_s:
            planner = Planner(self.setup.model, sampling, top, self.days_tuning.scaled(settings))
            choice = days_choice(planner, min(self.effort(top), _MOST_DAYS_EFFORT), settings.ratio("segment_s"))
            if choice.cpu_s < _LIGHT_S:
                return Plan(choice, longest_s, True)
        tuning = self.months_tuning.scaled(settings)
        if self.setup.region.orbit:
            tuning = replace(tuning, reference_s=_BINARY_S)
        elif self.setup.region.remnant or self.setup.region.f2dot_hz_s2 or self.setup.model.identity:
            tuning = replace(tuning, reference_s=_DIRECTED_S if self.setup.region.is_sky_point else tuning.reference_s)
        if timestamps.is_days:
            tuning = replace(tuning, fit=self.days_tuning.fit)
        # The ladder needs room for one stage above the first.
        return Plan(
            Planner(self.setup.model, sampling, top, tuning).choose(self.effort(top), longest_s / 2), longest_s, False
        )

    def _is_template(self, band: Band) -> bool:
        return not band.width_hz and self.setup.region.is_point and not self.setup.region.transient

    def scan(self, band: Band, weight: NDArray) -> Scan:
        if self.setup.region.transient:
            return TransientScan(self, band, weight)
        return (TemplateScan if self._is_template(band) else EngineScan)(self, band, weight)

    def _cost(self, plan: Plan) -> tuple[float, bool]:
        bins = plan.planner.sampling.bins * len(self.setup.timestamps)
        return plan.choice.cpu_s + _BAND_S + _CONDITIONING_S * bins, plan.is_light

    def _planned(self, band: Band) -> tuple[float, tuple[float, bool], tuple[float, bool]]:
        """Planning can take a second, so it is done an octave apart. Return a band's place between two such plans."""
        octaves = math.log2(band.mid_block.low_hz / _PLANNED_HZ)
        low_hz = _PLANNED_HZ * 2.0 ** math.floor(octaves)
        low, high = (
            self._usual_plan(Band(freq_hz, freq_hz + band.width_hz).mid_block) for freq_hz in (low_hz, 2 * low_hz)
        )
        return octaves % 1, low, high

    def cpu_s(self, band: Band) -> float:
        if self._is_template(band):
            return _BAND_S + _CONDITIONING_S * len(self.setup.sweep.bins(band)) * len(self.setup.timestamps)
        share, (low, _), (high, _) = self._planned(band)
        return low * (high / low) ** share

    def has_parts(self, band: Band) -> bool:
        if self.setup.region.transient:
            return self.cpu_s(band) > _PARTED_S
        return not (self._is_template(band) or self._planned(band)[2][1])

    def further_columns(self, odds: Odds, doppler: Doppler, band: Band) -> dict[str, NDArray]:
        """Return the values of `columns`."""
        return {}
