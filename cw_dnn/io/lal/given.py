"""The forms in which Python users hold their SFTs: patterns, paths, LAL's vectors and gwpy's spectrograms."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import lalpulsar
import numpy as np

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DETECTORS, Timestamps
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.catalogue import stack_bins
from cw_dnn.io.lal.fakedata import write_sfts
from cw_dnn.io.lal.patterns import find_files

SFTInput = Any  # one of those forms, or a list of them
_NAMED = 4  # of the items in a list, in a result's header
_ROUNDING = 1e-6  # of a bin


def _is_named(item: object) -> bool:
    return isinstance(item, str | PathLike)


def _items(given: SFTInput) -> Iterator[Any]:
    if _is_named(given) or isinstance(given, lalpulsar.COMPLEX8FrequencySeriesVector) or hasattr(given, "frequencies"):
        yield given
    elif isinstance(given, lalpulsar.MultiSFTVector):
        yield from given.data
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        for each in given.values() if isinstance(given, dict) else given:
            yield from _items(each)
    else:
        raise InputError(
            f"`sft_files` holds a {type(given).__name__}. Give a pattern, paths, LAL's SFT vectors or spectrograms."
        )


def _one_detector(name: str, start_ns: Any, timebase_s: float) -> Timestamps:
    if name[:2] not in DETECTORS:
        raise InputError(f"`sft_files` holds SFTs named '{name}'. Name them after one of {', '.join(DETECTORS)}.")
    return Timestamps((name[:2],), np.zeros(len(start_ns), int), np.array(start_ns, np.int64), round(timebase_s, 6))


def _from_vector(vector: Any) -> tuple[Timestamps, Spectra]:
    sfts = list(vector.data) if vector.length else []
    if len({(sft.name[:2], sft.f0, sft.deltaF, sft.data.length) for sft in sfts}) != 1:
        raise InputError("`sft_files`: an SFT vector is empty, or mixes detectors or frequencies. Give each apart.")
    return _one_detector(sfts[0].name, [sft.epoch.ns() for sft in sfts], 1 / sfts[0].deltaF), stack_bins([vector])


def _from_spectrogram(spectrogram: Any) -> tuple[Timestamps, Spectra]:
    if spectrogram.ndim != 2 or not spectrogram.size or not np.iscomplexobj(spectrogram):
        raise InputError(
            "`sft_files`: a spectrogram must hold the complex bins of SFTs. Read it after importing cw_dnn.gwpy."
        )
    bins = (spectrogram.frequencies / spectrogram.df).decompose().value
    if np.abs(bins - round(bins[0]) - np.arange(len(bins))).max() > _ROUNDING * len(bins):
        raise InputError("`sft_files`: a spectrogram has lost some of its SFTs' bins. Give it with all in its range.")
    start_ns = np.rint(spectrogram.times.to_value("s") * 1e6).astype(np.int64) * 1000
    timestamps = _one_detector(str(spectrogram.name), start_ns, 1 / spectrogram.df.to_value("Hz"))
    return timestamps, Spectra(spectrogram.value.astype(np.complex64), round(bins[0]))


def named_files(given: SFTInput) -> list[Path]:
    """Return the files of patterns and paths. A name in a list is taken as it is, if there is such a file."""
    if _is_named(given):
        return find_files(fspath(given))
    paths = [path for each in _items(given) for path in ([Path(each)] if Path(each).is_file() else named_files(each))]
    if not paths:
        raise InputError("`sft_files` is an empty list. Give at least one file.")
    return paths


def described(given: SFTInput) -> str:
    names = [fspath(each) if _is_named(each) else type(each).__name__ for each in _items(given)]
    return ";".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


@contextmanager
def as_files(given: SFTInput) -> Iterator[tuple[Any, str]]:
    """Yield patterns and paths, and what was given, in words. SFTs in memory go to files that record no window."""
    if _is_named(given):
        yield given, fspath(given)
        return
    items, named = list(_items(given)), []
    with tempfile.TemporaryDirectory(prefix="cwdnn-sfts-") as folder:
        for index, item in enumerate(items):
            if _is_named(item):
                named.append(item)
                continue
            (own := Path(folder, str(index))).mkdir()
            timestamps, spectra = (
                _from_vector if isinstance(item, lalpulsar.COMPLEX8FrequencySeriesVector) else _from_spectrogram
            )(item)
            named += write_sfts(timestamps, spectra, own, "unknown")
        yield named, described(items)
