"""Reading a user's SFTs as noise to train on."""

import numpy as np

from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import SPAN_LIMITS_S
from cw_dnn.core.region import Range
from cw_dnn.features.whiten import noise_window
from cw_dnn.search.job import Job
from cw_dnn.search.run import make_request
from cw_dnn.search.scan import RungScan
from cw_dnn.search.status import Status
from cw_dnn.training.recorded import HELD_OUT, RecordedNoise, Stretch

FEWEST_BANDS, MOST_BANDS, MOST_BYTES = 2 * HELD_OUT, 1000, 2**30


def record_noise(sft_files: str, freq: Range) -> RecordedNoise:
    """Take bands evenly from a range, and clean them as a search would. Those that it would veto are left out."""
    job = Job(make_request(sft_files, freq, effort=0.3), 1)
    timestamps, stretches = job.setup.timestamps, []
    if job.is_hierarchical:
        raise InputError(f"--noise-sfts span more than the {SPAN_LIMITS_S[1]:.0f} s that training takes. Give fewer.")
    size = 8 * len(timestamps) * len(noise_window(job.setup.sweep.bins(job.bands[-1]), timestamps.timebase_s))
    count = min(len(job.bands), MOST_BANDS, MOST_BYTES // size)
    for index in np.linspace(0, len(job.bands) - 1, count).astype(int).tolist():
        band, scan = job.bands[index], job.scans(index)["cascade"]
        assert isinstance(scan, RungScan)
        cleaned = scan.clean(next(job.data.read([scan.scorer.bins(band)])), band)
        if cleaned.status is Status.OK and not cleaned.doubts and cleaned.white.usable[scan.scorer.weight > 0].all():
            stretches.append(Stretch(band, cleaned.white.spectra, scan.scorer.weight))
    if len(stretches) < FEWEST_BANDS:
        raise InputError(f"--freq holds {len(stretches)} usable bands, and training needs {FEWEST_BANDS}. Widen it.")
    return RecordedNoise(job.setup.motion, stretches, f"{job.data.files.digest}, {freq[0]:g} to {freq[1]:g} Hz")
