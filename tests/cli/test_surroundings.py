"""Commands end without a traceback when something around them is missing."""

import os
import subprocess
import sys

import pytest

from cw_dnn.compute.jit import compiled, inlined
from cw_dnn.data.errors import InputError
from cw_dnn.io.lal import states


@pytest.mark.parametrize("words", [["--help"], []])
def test_a_closed_pipe(words):
    script = "from cw_dnn.cli.options import Parser, run; exit(run(Parser('p', ''), print, None))"
    reader, writer = os.pipe()
    os.close(reader)
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(
        [sys.executable, "-c", script, *words], stdout=writer, stderr=subprocess.PIPE, env=environment
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("decorator", [compiled, inlined])
def test_kernels_compile_with_nowhere_to_cache_them(monkeypatch, decorator):
    def read_only(locator):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", read_only)
    kernel = decorator(lambda value: 2 * value)
    assert kernel(3) == 6 and kernel.stats.cache_path is None


def test_missing_ephemerides(capfd):
    with pytest.raises(InputError, match=r"DE999.*pip install 'lalsuite\[lalpulsar\]'"):
        states.ephemerides("DE999")
    assert not capfd.readouterr().err
