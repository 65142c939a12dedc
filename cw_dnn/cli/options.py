"""What the commands share: LAL's way of writing options, and how a failure ends."""

import argparse
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn, TypeVar

from cw_dnn import __version__
from cw_dnn.core.errors import InputError
from cw_dnn.core.text import content_lines

T = TypeVar("T")

_SWITCH = {"": True, "true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LINE = re.compile(
    r"""-{0,2}(?P<name>[A-Za-z][\w-]*) \s* (?:[=:]\s*)?
        (?: "(?P<double>[^"]*)" | '(?P<single>[^']*)' | (?P<bare>.*?) ) [\s;\\]* (?:(?<=\s)[\#%].*)?""",
    re.VERBOSE,
)


def typed(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Let argparse show a parser's own message."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


class Parser(argparse.ArgumentParser):
    """Takes `@file` in LAL's `name = value` format, and values that start with a minus sign."""

    def __init__(self, prog: str, description: str) -> None:
        epilog = "@FILE reads options from FILE, one 'name = value' a line. The command line overrides them."
        super().__init__(prog, description=description, epilog=epilog, allow_abbrev=False)
        self.add_argument("--version", action="version", version=f"{prog} (cw_dnn) {__version__}")

    def add_model_option(self) -> None:
        meaning = "weights from cwdnn_Train, one for each network; doublefft-paper names the 2022 paper's network"
        self.add_argument("--model", type=Path, action="append", default=[], metavar="FILE", help=meaning)

    def add_effort_option(self) -> None:
        meaning = "for cascade and doublefft, from 0.01 to 10; more is slower and more sensitive (default: 1)"
        self.add_argument("--effort", type=float, default=1.0, metavar="X", help=meaning)

    def add_injections_option(self) -> None:
        meaning = "add LALSuite's signals, from a .cff file or '{Alpha=...;...}'; the input files are not changed"
        self.add_argument("--injections", action="append", default=[], metavar="SOURCES", help=meaning)

    def add_sft_output_options(self) -> None:
        add = self.add_argument
        add("-o", "--output-dir", required=True, type=Path, metavar="FOLDER", help="gets one file for each detector")
        add("--overwrite", action="store_true", help="replace the SFTs that cw_dnn wrote there for the same detector")
        add("--sft-timebase", type=float, default=1800.0, metavar="SECONDS", help="(default: %(default)s)")

    def add_cluster_options(self) -> None:
        self.add_argument("--workers", type=int, metavar="N", help="start N Dask workers here, which share the cores")
        self.add_argument("--scheduler", metavar="ADDRESS", help="use the workers of a running Dask scheduler")

    def add_compute_options(self) -> None:
        self.add_argument("--threads", type=int, metavar="N", help="in each process (default: all cores)")
        self.add_argument("--device", default="cpu", help="a torch device such as cuda (default: %(default)s)")
        self.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\nSee {self.prog} --help.\n")

    def _from_file(self, path: Path) -> list[str]:
        options: dict[str, str] = {}
        for line in content_lines(path, "@FILE"):
            match = _LINE.fullmatch(line)
            name = "--" + match["name"].lower().replace("_", "-") if match else ""
            if not match or name not in self._option_string_actions:
                raise InputError(
                    f"{path}: the line '{line}' sets no option. Write 'name = value', with a name from --help."
                )
            value = match["double"] or match["single"] or match["bare"]
            word = f"{name}={value}"
            if self._option_string_actions[name].nargs == 0 and value.lower() in _SWITCH:
                word = name if _SWITCH[value.lower()] else ""
            if isinstance(self._option_string_actions[name].default, list):
                name = word  # it may be given more than once
            if options.setdefault(name, word) != word:
                raise InputError(f"{path} sets {name} twice. Keep one of the lines.")
        return list(filter(None, options.values()))

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        from_files: list[str] = []
        words: list[str] = []
        for word in argv:
            if word.startswith("@"):
                from_files += self._from_file(Path(word[1:]).expanduser())
            elif re.match(r"-[\d.]", word) and words and words[-1] in self._option_string_actions:
                words[-1] += f"={word}"
            else:
                words.append(word)
        options, extra = self.parse_known_args(from_files + words)
        if extra:
            hint = " Put quotes around a file pattern." if Path(extra[0]).exists() else ""
            self.error(f"unknown option or stray word '{extra[0]}'.{hint}")
        return options


def run(parser: Parser, job: Callable[[argparse.Namespace], None], argv: Sequence[str] | None) -> int:
    """Run a command, and return its exit status."""
    # A batch system's TERM unwinds like Ctrl-C, which removes any half-written file.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        job(parser.read(sys.argv[1:] if argv is None else argv))
    except InputError as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
