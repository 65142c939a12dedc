"""Reading the text files that users write."""

from pathlib import Path
from typing import Any

from cw_dnn.data.errors import InputError


def read_text(path: Path, option: str) -> str:
    """Read UTF-8, with or without a byte-order mark. `option` names the file's source in messages."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{option}: cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{option}: {path} is not UTF-8 text. Save it as UTF-8.") from error


def content_lines(path: Path, option: str) -> list[str]:
    """Return a file's lines, without surrounding space, blank lines or lines that start with # or %."""
    lines = map(str.strip, read_text(path, option).splitlines())
    return [line for line in lines if line and line[0] not in "#%"]


def command_words(**values: Any) -> list[str]:
    """Spell parameters as the options of a command. A list repeats its option, and a tuple is a range."""
    repeated = (
        (name, each) for name, value in values.items() for each in (value if isinstance(value, list) else [value])
    )
    return [
        f"--{name.replace('_', '-')}"
        + ("" if each is True else f"={','.join(map(str, each)) if isinstance(each, tuple) else each}")
        for name, each in repeated
    ]
