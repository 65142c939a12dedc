"""The one exception that commands report without a traceback."""


class InputError(ValueError):
    """A file or option cannot be used. The message names it, the cause and the cure."""
