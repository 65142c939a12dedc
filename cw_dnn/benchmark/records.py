"""A benchmark's data file. Runs into the same folder add to it, each replacing only its own records."""

import fcntl
import json
import platform
from pathlib import Path
from typing import Any

from cw_dnn import __version__
from cw_dnn.data.errors import InputError, require_readable
from cw_dnn.io.atomic import atomic_write
from cw_dnn.io.lal.parse import VERSIONS
from cw_dnn.io.text import read_text

FORMAT_VERSION = 1
FILE = "benchmark.json"


def processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(":")[2].strip() if names else platform.machine()


def read_records(folder: Path) -> dict[str, dict[str, Any]]:
    """Return the records by section, then by name."""
    path = folder / FILE
    if not path.exists():
        return {}
    try:
        stored = json.loads(read_text(path, "`output_dir`"))
        version, sections = stored["cw_dnn_benchmark_format"], stored["sections"]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not from cwdnn_Benchmark. Move it, or choose another `output_dir`."
        ) from error
    require_readable(path, version, FORMAT_VERSION)
    return sections


def add_record(folder: Path, section: str, name: str, record: dict[str, Any]) -> None:
    made_by = {"cw_dnn": __version__, "LALPulsar": VERSIONS["LALPulsar"], "processor": processor()}
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        sections = read_records(folder)
        sections.setdefault(section, {})[name] = record | {"made_by": made_by}
        text = json.dumps({"cw_dnn_benchmark_format": FORMAT_VERSION, "sections": sections}, sort_keys=True)
        with atomic_write(folder / FILE) as file:
            file.write(text.encode() + b"\n")
