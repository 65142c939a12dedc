import math
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from helpers import stamps

from cw_dnn.data.region import Band, Region
from cw_dnn.engine.atoms import sampling_for
from cw_dnn.engine.days import DAYS, days_choice
from cw_dnn.engine.network import CascadeSettings
from cw_dnn.engine.schedule import Planner, Schedule, Tuning
from cw_dnn.io.lal.states import states_for
from cw_dnn.signal.phase import IsolatedStar

TIMES = stamps(8e5)


@pytest.fixture(scope="module")
def planner():
    model = IsolatedStar(states_for(TIMES), TIMES, TIMES.middle_gps, Region())
    return Planner(model, sampling_for(TIMES, np.ones(len(TIMES)), 128), Band(60.0, 60.05), Tuning())


def days_schedule(planner, settings, effort):
    planner = replace(planner, tuning=DAYS.scaled(settings))
    return Schedule.build(*days_choice(planner, effort, settings.ratio("segment_s")), math.inf)


def outline(schedule):
    return schedule.first.design, schedule.first.segments, [s.work for s in schedule.ladder], schedule.counts.tolist()


def test_every_key_of_a_recipe_changes_the_stages(planner):
    usual = CascadeSettings()
    before = outline(days_schedule(planner, usual, 1.0))
    for key in usual.as_dict().keys() - {"hidden"}:
        changed = msgspec.structs.replace(usual, **{key: type(getattr(usual, key))(0.7 * getattr(usual, key))})
        assert outline(days_schedule(planner, changed, 1.0)) != before, key


def test_the_cost_follows_the_effort(planner):
    costs = [days_schedule(planner, CascadeSettings(), effort).cpu_s for effort in (0.1, 1.0, 10.0)]
    assert all(3 < ratio < 20 for ratio in np.divide(costs[1:], costs[:-1]))
