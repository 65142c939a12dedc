"""The header keys that say what was searched, under Weave's names where it has them."""

from importlib.metadata import version

import numpy as np

from cw_dnn import __version__
from cw_dnn.data.region import Band
from cw_dnn.data.targets import YEAR_S, Range
from cw_dnn.io.cache import digest_of
from cw_dnn.io.fits import Header
from cw_dnn.io.lal.parse import VERSIONS, utc
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.search.job import Job


def _declared_windows(files: SFTFiles) -> list[object]:
    """Return the windows as recorded or stated. Measured ones are left out: pieces of other frequencies may differ."""
    windows = files.windows
    measured = files.unrecorded & (files.stated_window is None)
    each = [
        "measured" if unknown else windows.kinds[index][:2]
        for index, unknown in zip(windows.index, measured, strict=True)
    ]
    return [*each[:1]] if len(set(each)) == 1 else [each]


def _windows_used(files: SFTFiles) -> str:
    """Return, for example, 'H1 hann (measured), L1 tukey:0.001 (recorded)'."""
    timestamps, windows = files.timestamps, files.windows
    origins = "recorded", "stated" if files.stated_window else "measured"
    used = np.unique(np.column_stack([timestamps.detector_index, windows.index, files.unrecorded]), axis=0)
    return ", ".join(
        f"{timestamps.detectors[detector]} {windows.kinds[kind]} ({origins[unknown]})"
        for detector, kind, unknown in used
    )


def data_keys(files: SFTFiles, ref_time_gps: float) -> Header:
    timestamps = files.timestamps
    return {
        "DATE-OBS": utc(ref_time_gps),
        "DATE-OBS GPS": ref_time_gps,
        **{f"DETECT{i}": name for i, name in enumerate(timestamps.detectors, 1)},
        "NSFTS": len(timestamps),
        "SFT TIMEBASE": timestamps.timebase_s,
        "START GPS": timestamps.first_gps,
        "END GPS": timestamps.first_gps + timestamps.span_s,
        "SFT TIMES": digest_of(timestamps.detector_index, timestamps.start_ns, *_declared_windows(files)),
        "SFT WINDOW": _windows_used(files),
        "SFT BINS": digest_of(files.covered),
        "SFT CHECKSUMS": files.digest,
    }


def range_keys(ranges: dict[str, Range]) -> Header:
    return {
        f"SEMIPARAM {end}{name.upper()}": value
        for name, ends in ranges.items()
        for end, value in zip(("MIN", "MAX"), ends, strict=True)
    }


def version_keys() -> Header:
    versions = {"cw_dnn": __version__, **VERSIONS, **{name: version(name) for name in ("numba", "numpy", "torch")}}
    return {f"{name.upper()} VERSION": number for name, number in versions.items()}


def header_of(job: Job) -> Header:
    request, setup = job.request, job.setup
    header: Header = {
        **data_keys(job.data.files, setup.ref_time_gps),
        "NSPINS": 1 + ("f2dot" in setup.region.parameters),
        "STATS": ",".join(request.statistics),
        "FALSE ALARM": request.false_alarm,
        "TOPLIMIT": request.toplist_limit,
        "WEIGHTS": job.identity["weights"],
    }
    if request.confidence is not None:
        header |= {"CONFIDENCE": request.confidence, "DISTANCE": request.distance}
    if request.known_lines:
        header["KNOWN LINES"] = job.identity["known_lines"]
    if request.injections:
        header["INJECTIONS"] = job.identity["injections"]
    if remnant := setup.region.remnant:
        header |= {"AGE": remnant.age_s / YEAR_S, "BRAKING INDEX": "{:g},{:g}".format(*remnant.braking_index)}
    if request.par_file:
        header |= {"PAR FILE": setup.model.identity, "NARROW BAND": request.narrow_band or 0.0}
    if setup.region.transient:
        header["TRANSIENT WINDOW"] = setup.region.transient.window
    return header | range_keys(setup.region.hull(Band(job.bands[0].low_hz, job.bands[-1].high_hz))) | version_keys()
