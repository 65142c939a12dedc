import numpy as np
from plain_engine import BAND, schedule, series_with

from cw_dnn.calibration.splitting import measure_levels
from cw_dnn.calibration.survivors import measure_survivors
from cw_dnn.compute.threads import thread_pool
from cw_dnn.data.region import Region
from cw_dnn.data.series import BandSeries
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.network import Cascade
from cw_dnn.engine.odds import weigh
from cw_dnn.signal.noise import gaussian_noise


def test_splitting_gives_the_counts_of_whole_searches_of_noise(monkeypatch):
    monkeypatch.setattr("cw_dnn.calibration.survivors._CPU_S", 3.0)
    monkeypatch.setattr("cw_dnn.calibration.survivors._COPIES", 8000)
    stages, head = schedule(Region((1.0, 1.6), (0.2, 0.7), (-1e-9, 0.0)), cpu_s=0.02), Cascade.load().head
    first, heterodyne_hz, bands = stages.first, series_with(20)[0].heterodyne_hz, 120
    levels, cells = measure_levels(stages, BAND, heterodyne_hz), first.cells(BAND)

    def scores(seed):
        noise = Hierarchy(
            stages, BandSeries(gaussian_noise(np.random.default_rng(seed), first.grid.sampling), heterodyne_hz)
        )
        return weigh(noise, head, noise.search(cells, levels, 1.0).finalists, BAND).score

    with thread_pool(1) as pool:
        tail, found = (
            measure_survivors(stages, levels, head, BAND, heterodyne_hz, pool, False)["score"],
            np.concatenate(list(pool.map(scores, range(bands)))),
        )
    for count, factor in ((2.0, 1.35), (0.4, 1.6)):  # in one band
        assert 1 / factor < np.sum(tail.pvalue(found) <= -np.expm1(-count)) / (count * bands) < factor
    assert np.sum(tail.pvalue(found + 1.5) <= -np.expm1(-2.0)) / (2.0 * bands) > 1.35  # control
