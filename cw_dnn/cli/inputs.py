"""The files behind the options that name inputs, which no output may replace."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cw_dnn.data.errors import InputError
from cw_dnn.io.lal.patterns import expand


def pattern_files(pattern: str) -> Iterator[Path]:
    """Yield what globs and `list:FILE`, joined by semicolons, stand for, and the lists themselves."""
    for part in filter(None, map(str.strip, pattern.split(";"))):
        yield Path(part.removeprefix("list:")).expanduser()
        with suppress(InputError):  # the option's own reader says what is wrong with it
            yield from map(Path, expand(part, ""))


def injection_files(items: Iterable[str]) -> Iterator[Path]:
    """Each item is a comma list of patterns and of sources in braces, as for LAL's `--injectionSources`."""
    for item in items:
        files = re.sub(r"\{.*?\}", "", item, flags=re.DOTALL)
        for pattern in {files, *files.split(",")}:  # a name may hold a comma
            yield from pattern_files(pattern.strip(" \"'"))
