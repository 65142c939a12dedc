"""The package as users get it: installed away from the checkout, and run by its commands."""

import re
import subprocess
import sys
import sysconfig
import venv

import pytest
from helpers import REPOSITORY, make_sfts, source, stamps

from cw_dnn.search import SearchResult

# In one process, since each would take seconds to start.
VERSIONS = """
import contextlib, runpy, sys
for script in sys.argv[1:]:
    sys.argv = [script, "--version"]
    with contextlib.suppress(SystemExit):
        runpy.run_path(script, run_name="__main__")
"""


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def install(target, folder):
    venv.create(folder)
    scripts, packages = folder / "bin", next(folder.glob("lib/*/site-packages"))
    options = "--no-deps", "--no-compile"
    run(sys.executable, "-m", "pip", f"--python={scripts / 'python'}", "install", *options, target, cwd=folder)
    return scripts, packages


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", f"--outdir={folder}", REPOSITORY, cwd=folder)
    return install(next(folder.glob("*.whl")), folder / "env")


def test_a_git_url_installs_what_a_wheel_does(from_wheel, tmp_path):
    """The clone has the last commit, so only the files' names are compared."""

    def names(scripts, packages):
        files = (path for path in packages.glob("cw_dnn/**/*.*") if "__pycache__" not in path.parts)
        return {path.relative_to(packages) for path in files} | {path.name for path in scripts.glob("cwdnn_*")}

    assert names(*install(f"git+{REPOSITORY.as_uri()}", tmp_path / "env")) == names(*from_wheel)


def test_an_installed_copy_finds_the_hardware_injection(data, from_wheel, tmp_path):
    scripts, packages = from_wheel
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))  # the dependencies, but not the checkout
    assert run(scripts / "python", "-c", "import cw_dnn; print(cw_dnn.__file__)", cwd=tmp_path).startswith(
        str(packages)
    )

    run(
        scripts / "cwdnn_Search",
        f"--sft-files={data}/o1-pulsar3/*.sft",
        "--freq=108.8,108.9",
        "-oout.fits",
        cwd=tmp_path,
    )
    result = SearchResult.read(tmp_path / "out.fits")
    assert list(result.bands["cascade_detected"]) == [False, True]
    assert result.toplists["cascade"]["freq"][0] == pytest.approx(108.85716, abs=5e-3)
    commands = sorted(map(str, scripts.glob("cwdnn_*")))
    assert run(scripts / "python", "-c", VERSIONS, *commands, cwd=tmp_path).count("cw_dnn") == len(commands) == 11
    assert len(list(packages.glob("cw_dnn/weights/*"))) == 19 and (packages / "cw_dnn/recipes/cascade.toml").exists()


def test_the_readmes_python_runs(tmp_path, monkeypatch, rough_calibration):
    timestamps = stamps()
    make_sfts(tmp_path / "data", timestamps, 100.2, source(100.27, 4, timestamps.middle_gps), half_width=0.5)
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)[1])
    assert SearchResult.read("out.fits").bands["cascade_detected"][5]
