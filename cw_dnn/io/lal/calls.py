"""Calling LAL so that its explanation of a failure is not lost."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any

_STDERR = threading.Lock()  # the descriptor that is swapped belongs to the whole process


class LALError(RuntimeError):
    """A LAL function failed. The message is the first thing that it printed."""


def capture(function: Callable[..., Any], *args: Any) -> tuple[Any, str]:
    """Return a LAL function's result and what it wrote to C's stderr, where it puts every cause."""
    sys.stderr.flush()
    with _STDERR, tempfile.TemporaryFile("w+", errors="replace") as log:
        terminal = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            result = function(*args)
        except RuntimeError as error:
            log.seek(0)
            raise LALError(log.read().strip().partition("\n")[0] or str(error)) from error
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
        log.seek(0)
        return result, log.read().strip()
