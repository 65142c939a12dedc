"""What the commands share: LAL's way of writing options, and how a failure ends."""

import argparse
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from cw_dnn import __version__
from cw_dnn.cli.optionfile import read_settings
from cw_dnn.data.errors import InputError

T = TypeVar("T")

_SWITCH = {"": True, "true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def as_options(message: str) -> str:
    """The library's messages name a parameter as `name` or `name=value`. Spell those as options."""
    return re.sub(r"`([a-z]\w*)(=[^`]*)?`", lambda match: f"--{match[1].replace('_', '-')}{match[2] or ''}", message)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return as_options(super().format(record))


def typed(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Let argparse show a parser's own message."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(as_options(str(error))) from error

    return convert


class Options(argparse.Namespace):
    """`vars` gives the options alone."""

    __slots__ = ("option_files",)
    option_files: list[Path]  # those named as @FILE


class _Store(argparse.Action):
    """Stores an option's value, as argparse does, and has the parser note each one that was given."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        parser.given.setdefault(self, []).append(values)
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """Takes `@file` in LAL's `name = value` format, and values that start with a minus sign."""

    def __init__(self, prog: str, description: str) -> None:
        epilog = "@FILE reads options from FILE, one 'name = value' a line. The command line overrides them."
        super().__init__(prog, description=description, epilog=epilog, allow_abbrev=False)
        self.given: dict[argparse.Action, list[Any]] = {}
        self.register("action", None, _Store)
        self.add_argument("--version", action="version", version=f"{prog} (cw_dnn) {__version__}")

    def add_model_option(self) -> None:
        meaning = "weights from cwdnn_Train, one for each network; doublefft-paper names the 2022 paper's network"
        self.add_argument("--model", type=Path, action="append", default=[], metavar="FILE", help=meaning)

    def add_effort_option(self) -> None:
        meaning = "for cascade and doublefft, from 0.01 to 1000; more is slower and more sensitive (default: 1)"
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
        self.add_argument("--tls-ca-file", type=Path, metavar="FILE", help="the authority of a tls:// scheduler")
        self.add_argument("--tls-cert", type=Path, metavar="FILE", help="the certificate to show that scheduler")
        self.add_argument("--tls-key", type=Path, metavar="FILE", help="its private key, if --tls-cert lacks it")

    def add_compute_options(self) -> None:
        self.add_argument("--threads", type=int, metavar="N", help="in each process (default: all cores)")
        self.add_argument("--device", default="cpu", help="a torch device such as cuda (default: %(default)s)")
        self.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\nSee {self.prog} --help.\n")

    def _from_files(self, paths: list[Path]) -> tuple[list[str], set[argparse.Action]]:
        """Return the files' settings as words of a command line, and the options that they set once."""
        actions = {
            name[2:].lower(): each for name, each in self._option_string_actions.items() if name.startswith("--")
        }
        single: dict[argparse.Action, tuple[Path, str]] = {}
        repeatable = []
        for path in paths:
            for name, value in read_settings(path, actions):
                action = actions[name]
                option = next(each for each in action.option_strings if each.lower() == f"--{name}")
                word = f"{option}={value}"
                if action.nargs == 0 and value.lower() in _SWITCH:
                    word = option if _SWITCH[value.lower()] else ""
                if isinstance(action.default, list):
                    repeatable.append(word)
                    continue
                first_path, first_word = single.setdefault(action, (path, word))
                if first_word != word:
                    place = f"{path} sets" if first_path == path else f"{first_path} and {path} set"
                    raise InputError(f"{place} {option} twice. Keep one of the lines.")
        return [word for _, word in single.values() if word] + repeatable, set(single)

    def _refuse_repeats(self, in_files: set[argparse.Action]) -> None:
        """The command line overrides a file, but not itself."""
        for action, values in self.given.items():
            typed_values = values[1:] if action in in_files else values
            if any(value != typed_values[0] for value in typed_values[1:]):
                name = next(name for name in action.option_strings if name.startswith("--"))
                cure = "Join the patterns with ';', within quotes." if action.metavar == "PATTERN" else "Give it once."
                raise InputError(f"{name} is given more than once. {cure}")

    def read(self, argv: Sequence[str]) -> Options:
        options = Options()
        options.option_files = []
        words: list[str] = []
        for word in argv:
            if word.startswith("@"):
                options.option_files.append(Path(word[1:]).expanduser())
            elif re.match(r"-[\d.]", word) and words and words[-1] in self._option_string_actions:
                words[-1] += f"={word}"
            else:
                words.append(word)
        from_files, in_files = self._from_files(options.option_files)
        self.given.clear()
        _, extra = self.parse_known_args(from_files + words, options)
        if extra:
            hint = " Put quotes around a file pattern." if Path(extra[0]).exists() else ""
            self.error(f"unknown option or stray word '{extra[0]}'.{hint}")
        self._refuse_repeats(in_files)
        return options


def _status(parser: Parser, job: Callable[[argparse.Namespace], None], argv: Sequence[str]) -> int:
    try:
        job(parser.read(argv))
    except InputError as error:
        print(f"{parser.prog}: error: {as_options(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return 130
    finally:
        print(end="", flush=True)  # a closed pipe shows here, and not as Python exits
    return 0


def run(parser: Parser, job: Callable[[argparse.Namespace], None], argv: Sequence[str] | None) -> int:
    """Run a command, and return its exit status."""
    # A batch system's TERM unwinds like Ctrl-C, which removes any half-written file.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    library = logging.getLogger("cw_dnn")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    library.addHandler(handler)
    try:
        return _status(parser, job, sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:  # the reader has gone, as `head` does, and Python's last flush must not fail too
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 128 + signal.SIGPIPE
    finally:
        library.removeHandler(handler)
        signal.signal(signal.SIGTERM, previous)
