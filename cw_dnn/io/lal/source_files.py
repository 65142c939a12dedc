"""Reading sources in the forms that LAL's `--injectionSources` takes."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import lal
import lalpulsar

from cw_dnn.data.errors import InputError
from cw_dnn.io.lal.calls import LALError, capture
from cw_dnn.io.lal.patterns import find_files
from cw_dnn.io.text import read_text

_FORMS = "Give a .cff file, or '{Alpha=1;Delta=0.5;Freq=100;refTime=1238166018;h0=1e-24;cosi=0.3}'."


def _is_inline(item: str) -> bool:
    return item.startswith("{")


def _files(pattern: str) -> list[str]:
    return [str(path.absolute()) for path in find_files(pattern, "`injections`", "*.cff")]


def _items_of(value: str) -> Iterator[str]:
    if os.path.isfile(value):  # noqa: PTH113 (pathlib raises at a long value)
        yield str(Path(value).absolute())
        return
    if "," in value and "{" not in value:
        with suppress(InputError):  # a comma may be part of a path
            yield from _files(value)
            return
    try:
        parts = capture(lal.ParseStringValueAsSTRINGVector, value)[0].data
    except LALError as error:
        raise InputError(f"`injections`: '{value}' has an empty item or an open quote. {_FORMS}") from error
    for part in map(str, parts):
        yield from [part] if _is_inline(part) else _files(part)


def source_items(values: Sequence[str]) -> list[str]:
    """Split comma lists, and expand patterns. Each item is then `{Alpha=...;...}`, or a file's absolute path."""
    return [item for value in values for item in _items_of(value.strip())]


def _require_amplitudes(config: Any, pulsars: Any, item: str) -> None:
    """LAL takes a forgotten amplitude for zero. Only one that is written as zero is meant."""
    for section, pulsar in zip(lal.ListConfigFileSections(config).data, pulsars.data, strict=True):
        within = None if section == "default" else str(section)
        written = (lal.ReadConfigREAL8Variable(config, within, key)[1] for key in ("h0", "aPlus"))
        if not pulsar.Amp.aPlus and not any(written):
            raise InputError(
                f"`injections`: the source at {pulsar.Doppler.fkdot[0]:g} Hz in {item} has no amplitude. "
                "Give h0 and cosi."
            )


def read_sources(item: str, ref_time_gps: float | None) -> Any:
    """Return the `PulsarParamsVector` of one of the `source_items`, with a default for `refTime`."""
    if _is_inline(item) and not item.endswith("}"):
        raise InputError(f"`injections`: '{item}' lacks its closing brace. Put ';' between the parameters. {_FORMS}")
    text = item[1:-1] if _is_inline(item) else read_text(Path(item), "`injections`")
    default = None if ref_time_gps is None else lal.LIGOTimeGPS(ref_time_gps)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as copy:  # LAL knows no byte-order mark
        print(text, file=copy, flush=True)
        try:
            config = capture(lal.ParseDataFile, copy.name)[0]
            if not config.lines.nTokens:  # LAL would crash
                raise InputError(f"`injections`: {item} holds no source. {_FORMS}")
            pulsars = capture(lalpulsar.PulsarParamsFromFile, copy.name, default)[0]
        except LALError as error:
            cause = str(error).replace(f" '{copy.name}'", "")
            raise InputError(f"`injections`: LAL cannot read {item} ({cause}). {_FORMS}") from error
    _require_amplitudes(config, pulsars, item)
    return pulsars
