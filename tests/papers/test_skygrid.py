import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cw_dnn.data.region import Region, unit_vectors
from cw_dnn.papers.yamamoto2022 import skygrid
from cw_dnn.papers.yamamoto2022.skygrid import PAPER_SPAN_S, Point, SkyGrid

SKY = Region(f1dot_hz_s=(0, 0))


def rotation_phase(freq, source, point):
    """The paper's Eq. 12 at its largest, for a detector on the equator."""
    offset = unit_vectors(*np.array(source[:2])) - unit_vectors(*np.array(point[:2]))
    return 2 * math.pi * freq * 6378137 / 299792458 * math.hypot(*offset[:2])


def test_the_earths_rotation_leaves_a_hundredth_of_a_radian():
    rng, grid = np.random.default_rng(0), SkyGrid(SKY, 100, PAPER_SPAN_S)
    sources = np.column_stack(SKY.place(rng.random((1500, 3))))
    sources[:200, 1], sources[200:400, 1] = math.pi / 2 - 0.01 * rng.random(200), rng.normal(0, 0.01, 200)
    phases = [rotation_phase(100, source, grid.around(Point(*source))[1].point) for source in sources]
    assert 0.009 < max(phases) < 0.01001


def test_without_the_limit_on_a_cells_length_it_has_the_papers_count(monkeypatch):
    assert SkyGrid(SKY, 100, PAPER_SPAN_S).cell_count == pytest.approx(6.26e6, rel=0.01)
    monkeypatch.setattr(skygrid, "LONGEST_CELL", 70)
    monkeypatch.setattr(skygrid, "_KNEE_RAD", math.asin(1 / 70))
    assert SkyGrid(SKY, 100, PAPER_SPAN_S).cell_count == pytest.approx(5_609_178, rel=0.01)


@given(st.floats(-0.1, 6), st.floats(-1.58, 1.57), *[st.sampled_from([0, 1e-4, 0.004, 0.01])] * 3, st.floats(0, 1))
def test_cells_fill_a_patch_once(alpha, delta, wide, high, spin, where):
    south, north = np.clip([delta, delta + high], -math.pi / 2, math.pi / 2)
    region = Region((alpha, alpha + wide), (south, north), (-spin * 1e-9, 0))
    grid, free = SkyGrid(region, 100, PAPER_SPAN_S), np.ptp(region.limits, axis=1) > 1e-13
    cells = [cell for tile in grid for cell in tile.cells]
    assert len(cells) == grid.cell_count
    volumes = [np.ptp(each.limits, axis=1)[free].prod() for each in (region, *(cell.region for cell in cells))]
    assert sum(volumes[1:]) == pytest.approx(volumes[0], rel=1e-5, abs=0)
    source = Point(*(np.interp(where, (0, 1), limits) for limits in region.limits))
    tile, cell = grid.around(source)
    assert cell in cells and cell in tile.cells
    assert (
        abs(source - cell.region.limits.mean(1)) <= np.ptp(cell.region.limits, axis=1) / 2 + [1e-7, 1e-7, 1e-20]
    ).all()


def test_the_whole_sky_is_never_in_memory():
    tracemalloc.start()
    grid = SkyGrid(Region(), 2000, 2.0**25)
    assert grid.cell_count > 1e11 and next(iter(grid)).cells
    assert tracemalloc.get_traced_memory()[1] < 5e6
    tracemalloc.stop()
