"""The syntax of `@FILE`: that of LAL's configuration files, and options as they are typed in a shell.

LAL's own reader cannot list a file's names from Python, and training must run without LAL.
"""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from cw_dnn.data.errors import InputError
from cw_dnn.io.text import read_text

_CONTINUATION = "\\\n"
_SHELL_CONTINUATION = re.compile(r"\\[ \t]*(?=\n\s*--|\s*\Z)")  # it ends an option, and joins nothing to its value
_BETWEEN = re.compile(r"(?:[\s;]|\\\n|[#%].*)*")
_SPACE = r"(?:[^\S\n]|\\\n)*+"
_LINE_END = r"(?:[\#%\n]|\Z)"


def _setting(names: Collection[str]) -> re.Pattern[str]:
    """A semicolon ends a value without quotes only before another setting, since it also joins file patterns."""
    known = "|".join(name.replace("-", "[-_]") for name in names)
    another = rf"(?:{_LINE_END} | ; | -- | [a-z][\w-]*{_SPACE}= | (?:{known})(?:[\s:;\#%]|\Z))"
    return re.compile(
        rf"""-{{0,2}} (?P<name>[a-z][\w-]*+) {_SPACE} (?:[=:]{_SPACE})?+
            (?: (?P<quote>["']) (?P<quoted>(?:\\\n|(?!(?P=quote)).)*+) (?P=quote) (?={_SPACE}(?:;|{_LINE_END}))
              | (?!["']) (?P<bare>(?>\{{[^{{}}]*\}}|\\\n|.)*?) (?={_SPACE}(?:{_LINE_END}|;{_SPACE}{another})) )""",
        re.IGNORECASE | re.VERBOSE,
    )


def read_settings(path: Path, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each setting's name, which is one of `names`, and its value."""
    text = _SHELL_CONTINUATION.sub("", read_text(path, "@FILE"))
    pattern = _setting(names)
    position = 0
    while (skipped := _BETWEEN.match(text, position)) and skipped.end() < len(text):
        position = skipped.end()
        setting = pattern.match(text, position)
        name = setting["name"].lower().replace("_", "-") if setting else ""
        if not setting or name not in names:
            number = text.count("\n", 0, position) + 1
            rest = text[position:].partition("\n")[0].strip()
            raise InputError(
                f"{path}: '{rest}' on line {number} sets no option. Write 'name = value', with a name from --help, "
                "and close any quotes."
            )
        value = setting["quoted"] if setting["quote"] else setting["bare"]
        yield name, value.replace(_CONTINUATION, "")
        position = setting.end()
