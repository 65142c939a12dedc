"""From frames to SFTs, one at a time: the job of `cwdnn_MakeSFTs`."""

import gc
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gwpy.segments import Segment, SegmentList
from numpy.fft import irfft, rfft  # scipy would keep a plan as large as the strain
from numpy.typing import NDArray
from scipy.signal import butter, sosfilt, sosfreqz
from scipy.signal.windows import tukey
from tqdm import tqdm

from cw_dnn import __version__
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DETECTORS
from cw_dnn.data.region import sft_bins
from cw_dnn.data.series import Spectra
from cw_dnn.data.targets import Range
from cw_dnn.data.window import Window
from cw_dnn.datasets.frames import Frames
from cw_dnn.datasets.writer import require_room, write_detector

WINDOW = Window("tukey", 0.001)
_ORDER, _CORNER = 8, 0.7  # of the high-pass filter, which is run both ways; as a share of the lowest frequency
_PAD_S = 2  # of mirrored data on each side, in which the filter settles
_GATE_S, _TAPER_S = 0.25, 0.25  # on each side of a glitch
_LOOKED_AT_HZ = (64, 1024)  # the least and greatest width in which glitches are sought
_BLOCK = 2**18


@dataclass
class Summary:
    path: Path = Path()
    sfts: int = 0
    available_s: float = 0.0
    gates: int = 0
    uncut_s: float = 0.0  # of the available time, what neither a quality mask nor a segment list judged


def _last_fault(strain: NDArray[np.float64], rate: int) -> int | None:
    """Return the last whole second that has NaN or infinity, or holds only zeros."""
    seconds = strain.reshape(-1, rate)
    with np.errstate(all="ignore"):
        energy = np.einsum("st,st->s", seconds, seconds)
    faults = np.flatnonzero(~np.isfinite(energy) | (energy == 0))
    return int(faults[-1]) if len(faults) else None


class Converter:
    def __init__(self, frames: Frames, bins: range, timebase_s: int, gate_threshold: float) -> None:
        self.frames, self.bins, self.timebase_s, self.gate_threshold = frames, bins, timebase_s, gate_threshold
        self.rate, self.summary = round(frames.rate_hz), Summary()
        self._filter = butter(_ORDER, _CORNER * bins.start / timebase_s, "highpass", fs=self.rate, output="sos")
        edge = round(WINDOW.parameter * timebase_s * self.rate / 2)
        self._edge = tukey(2 * edge + 1, 1)[:edge]
        mean_square = 1 - 2 * (1 - self._edge**2).sum() / (timebase_s * self.rate)
        gain = np.abs(sosfreqz(self._filter, np.array(bins) / timebase_s, fs=self.rate)[1]) ** 2
        self._scale = 1 / (gain * self.rate * math.sqrt(mean_square))

    def _high_pass(self, padded: NDArray[np.float64]) -> None:
        """Filter forwards and backwards, in place and in blocks, since an SFT's samples can take 240 MB."""
        pad = _PAD_S * self.rate
        strain = padded[pad:-pad]
        padded[:pad] = 2 * strain[0] - strain[pad:0:-1]
        padded[-pad:] = 2 * strain[-1] - strain[-2 : -pad - 2 : -1]
        for samples in (padded, padded[::-1]):
            state = np.zeros((len(self._filter), 2))
            for start in range(0, len(samples), _BLOCK):
                block = samples[start : start + _BLOCK]
                block[:], state = sosfilt(self._filter, block, zi=state)

    def _glitches_s(self, spectrum: NDArray[np.complex128]) -> list[float]:
        """Return when pycbc finds glitches in and around the SFTs' band, which is first shifted down to save time."""
        from pycbc.strain import detect_loud_glitches
        from pycbc.types import TimeSeries

        low_hz, high_hz = (edge / self.timebase_s for edge in (self.bins.start, self.bins.stop))
        width = int(np.clip(2 ** math.ceil(math.log2(high_hz - low_hz + 8)), *_LOOKED_AT_HZ))
        first = round(max(0.9 * low_hz, low_hz - 0.3 * max(width - high_hz + low_hz, 0)) * self.timebase_s)
        part = spectrum[first : min(first + (width - 4) * self.timebase_s, len(spectrum))]
        # Beyond the Nyquist frequency there is nothing to whiten, so a narrower width is tried.
        while len(part) < (width - 4) * self.timebase_s and width > 8:
            width //= 2
        shifted = np.zeros(width * self.timebase_s + 1, complex)
        shifted[4 * self.timebase_s : -1][: len(part)] = part[: (width - 4) * self.timebase_s]
        series = irfft(shifted / np.abs(part).mean())
        blind = 4 * 2 * width  # pycbc ignores the ends, and the series is periodic
        series = TimeSeries(np.r_[series[-blind:], series, series[:blind]], 0.5 / width, epoch=-4)
        found = detect_loud_glitches(series, low_freq_cutoff=5, threshold=self.gate_threshold, cluster_window=_GATE_S)
        return list(map(float, found))

    def _sft(self, start: int) -> Spectra | int:
        """Return the SFT that starts then, or else how many seconds it takes to pass the bad samples in it."""
        if self.timebase_s * self.rate > 16 * _BLOCK:
            gc.collect()  # reference cycles in gwpy and pycbc hold on to the last SFT's strain
        padded = np.empty((self.timebase_s + 2 * _PAD_S) * self.rate)
        edge = len(self._edge)
        strain = padded[_PAD_S * self.rate : -_PAD_S * self.rate]
        self.frames.read_into(strain, start)
        if (fault := _last_fault(strain, self.rate)) is not None:
            return fault + 1
        self._high_pass(padded)
        strain[:edge] *= self._edge
        strain[len(strain) - edge :] *= self._edge[::-1]
        spectrum = rfft(strain)
        if self.gate_threshold and (times_s := self._glitches_s(spectrum)):
            from pycbc.strain import gate_data
            from pycbc.types import TimeSeries

            del spectrum
            gates = [(time_s, _GATE_S, _TAPER_S) for time_s in times_s]
            spectrum = rfft(gate_data(TimeSeries(strain, 1 / self.rate, epoch=0, copy=False), gates).numpy())
            self.summary.gates += len(gates)
        return Spectra(
            (spectrum[None, self.bins.start : self.bins.stop] * self._scale).astype(np.complex64), self.bins.start
        )

    def sfts(self, segments: SegmentList, progress: bool) -> Iterator[tuple[int, Spectra]]:
        """Pack SFTs from the start of each segment, and afresh after each stretch of bad samples."""
        most = sum(int(abs(segment) // self.timebase_s) for segment in segments)
        with tqdm(desc="converting", total=most, unit="SFT", disable=not progress) as bar:
            for segment in segments:
                start = math.ceil(segment[0])
                while start + self.timebase_s <= segment[1]:
                    if isinstance(sft := self._sft(start), int):
                        start += sft
                        continue
                    yield start * 10**9, sft
                    start += self.timebase_s
                    bar.update()


def make_sfts(
    frame_files: str,
    channel: str,
    freq: Range,
    output_dir: Path,
    *,
    sft_timebase: float = 1800,
    segments: NDArray | None = None,
    gate_threshold: float = 25.0,
    use_quality: bool = True,
    overwrite: bool = False,
    progress: bool = False,
) -> Summary:
    """The arguments are `cwdnn_MakeSFTs`' options, with `segments` as rows of GPS start and end."""
    bins = sft_bins(freq, sft_timebase)
    if not (gate_threshold == 0 or 8 <= gate_threshold < math.inf):
        raise InputError(f"`gate_threshold` is {gate_threshold:g}. Give at least 8, or 0 for no gating.")
    if (detector := channel[:2]) in DETECTORS:
        require_room(output_dir, [detector], overwrite)
    frames = Frames(frame_files, channel, use_quality)
    if detector not in DETECTORS:
        raise InputError(f"`channel` is {channel}. Choose one whose name starts with one of {', '.join(DETECTORS)}.")
    frames.require_valid(bins.stop / sft_timebase)
    usable = frames.available if segments is None else frames.available & SegmentList(map(Segment, segments.tolist()))
    converter = Converter(frames, bins, round(sft_timebase), gate_threshold)
    sfts = converter.sfts(usable, progress)
    if not (first := next(sfts, None)):
        if not frames.available:
            raise InputError(
                "No SFT fits: the files' quality mask or state vector marks none of their time as good. "
                "Add files, or use `ignore_quality` with a `segment_list`."
            )
        held = f"GPS {frames.available[0][0]:.0f} to {frames.available[-1][1]:.0f}"
        raise InputError(
            f"No SFT fits: the files hold {held}, with no stretch of {sft_timebase:g} s that is free of NaN and zeros"
            + (" and within `segment_list`" if segments is not None else "")
            + ". Add files, or shorten `sft_timebase`."
        )
    summary, comment = converter.summary, f"cwdnn_MakeSFTs {__version__}: {channel}, gate threshold {gate_threshold:g}"
    summary.available_s = float(abs(usable))
    summary.uncut_s = float(abs(frames.unchecked)) if segments is None else 0.0
    summary.path, summary.sfts = write_detector(
        output_dir, detector, itertools.chain([first], sfts), sft_timebase, WINDOW, comment
    )
    return summary
