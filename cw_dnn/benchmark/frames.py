"""The cost of `cwdnn_MakeSFTs`, beside that of `lalpulsar_MakeSFTs` on the same frames."""

import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from cw_dnn.benchmark.cases import SQRT_SN, START_GPS
from cw_dnn.benchmark.speed import measured

_CHANNEL, _FILE_S = "H1:GWOSC-STRAIN", 4096


def measure_conversion(rate_hz: int, files: int) -> dict[str, Any]:
    """Convert 20 to 1000 Hz of frames as long as GWOSC's, with a glitch to be gated in each."""
    from gwpy.timeseries import TimeSeries

    rng = np.random.default_rng([0xBE7C, 8])
    with tempfile.TemporaryDirectory(prefix="cwdnn-frames-") as name:
        folder, cache = Path(name), []
        for start in range(START_GPS, START_GPS + files * _FILE_S, _FILE_S):
            strain = rng.normal(0, SQRT_SN * (rate_hz / 2) ** 0.5, _FILE_S * rate_hz)
            strain[rng.integers(len(strain))] += 1000 * SQRT_SN * (rate_hz / 2) ** 0.5
            path = folder / f"H-H1_TEST-{start}-{_FILE_S}.gwf"
            TimeSeries(strain, t0=start, sample_rate=rate_hz, name=_CHANNEL).write(
                str(path), format="gwf", backend="lalframe"
            )
            cache.append(f"H H1_TEST {start} {_FILE_S} file://localhost{path}\n")
        (folder / "frames.lcf").write_text("".join(cache))
        program = [sys.executable, "-c", "from cw_dnn.cli.makesfts import main; raise SystemExit(main())"]
        ours = measured(
            [
                *program,
                f"--frame-files={folder}/frames.lcf",
                f"--channel={_CHANNEL}",
                "--freq=20,1000",
                f"-o{folder}/ours",
                "-q",
            ]
        )
        options = {
            "frame-cache": folder / "frames.lcf",
            "channel-name": _CHANNEL,
            "sft-write-path": folder,
            "observing-run": 0,
        }
        options |= {
            "gps-start-time": START_GPS,
            "gps-end-time": START_GPS + files * _FILE_S // 1800 * 1800,
            "misc-desc": "lal",
        }
        options |= {"high-pass-freq": 14, "window-type": "tukey", "window-param": 0.001, "start-freq": 20, "band": 980}
        theirs = measured(
            [
                f"{sysconfig.get_path('scripts')}/lalpulsar_MakeSFTs",
                *(f"--{key}={value}" for key, value in options.items()),
            ]
        )
    return {
        "rate_hz": rate_hz,
        "hours": files * _FILE_S / 3600,
        "cpu_s": [ours.cpu_s, theirs.cpu_s],
        "memory_mb": [ours.memory_mb, theirs.memory_mb],
    }
