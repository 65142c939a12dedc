"""The one exception that commands report without a traceback."""

from cw_dnn import __version__


class InputError(ValueError):
    """A file or option cannot be used. The message names it, the cause and the cure."""


def require_readable(file: object, version: int, latest: int) -> None:
    """Refuse a file whose format is from a later release."""
    if version > latest:
        raise InputError(
            f"{file} has format version {version}, and cw_dnn {__version__} reads up to {latest}. Upgrade cw_dnn."
        )
