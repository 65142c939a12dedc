"""Reading a user's SFTs as noise to train on."""

import numpy as np

from cw_dnn.band.status import Status
from cw_dnn.conditioning.whiten import noise_window, whiten
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DAYS_S
from cw_dnn.data.targets import Range
from cw_dnn.search.job import Job
from cw_dnn.search.run import make_request
from cw_dnn.training.recorded import HELD_OUT, RecordedNoise, Stretch

FEWEST_BANDS, MOST_BANDS, MOST_BYTES = 2 * HELD_OUT, 1000, 2**30


def record_noise(sft_files: str, freq: Range) -> RecordedNoise:
    """Take bands evenly from a range, and clean them as a search would. Those that it would veto are left out."""
    job = Job(make_request(sft_files, freq, effort=0.3))
    timestamps, stretches = job.setup.timestamps, []
    if not timestamps.is_days:
        raise InputError(f"`noise_sfts` span more than the {DAYS_S[1]:.0f} s that training takes. Give fewer.")
    size = 8 * len(timestamps) * len(noise_window(job.setup.sweep.bins(job.bands[-1]), timestamps.timebase_s))
    count = min(len(job.bands), MOST_BANDS, MOST_BYTES // size)
    for index in np.linspace(0, len(job.bands) - 1, count).astype(int).tolist():
        band, (scan,) = job.bands[index], job.scans(index).values()
        (raw,) = job.data.read([scan.bins(band)])
        if (white := whiten(raw, timestamps)).usable[scan.weight > 0].all():
            data = scan.condition(raw, white, band)
            if data.status is Status.OK and not data.doubts(lambda _: 0.0):
                stretches.append(Stretch(band, data.white.spectra, scan.weight))
    if len(stretches) < FEWEST_BANDS:
        raise InputError(f"`freq` holds {len(stretches)} usable bands, and training needs {FEWEST_BANDS}. Widen it.")
    return RecordedNoise(
        timestamps, job.setup.model.states, stretches, f"{job.data.files.digest}, {freq[0]:g} to {freq[1]:g} Hz"
    )
