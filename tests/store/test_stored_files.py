"""Files in `formats/` were written at each format version, and must open in every later release."""

from pathlib import Path

import pytest
import torch
from astropy.io import fits

from cw_dnn.benchmark.markdown import render
from cw_dnn.benchmark.records import read_records
from cw_dnn.cli import train
from cw_dnn.cli.studies import TABLES
from cw_dnn.data.errors import InputError
from cw_dnn.engine.network import Cascade
from cw_dnn.followup.result import FollowUpResult
from cw_dnn.io.atomic import atomic_write
from cw_dnn.io.checkpoint import Checkpoint, unpacked
from cw_dnn.io.tensors import read_tensors
from cw_dnn.papers.dreissigacker2019.network import ResNet
from cw_dnn.search import SearchResult, concat
from cw_dnn.statistics.doublefft import DoubleFFT
from cw_dnn.statistics.tracknet import TrackNet
from cw_dnn.training.epochs import detector_epochs, read_epochs
from cw_dnn.training.recipe import find_recipe, read_recipe

FORMATS = Path(__file__).with_name("formats")


def test_a_version_1_result(tmp_path):
    result = SearchResult.read(FORMATS / "result-1.fits")
    assert result.header["NSFTS"] == 55 and list(result.bands["tracknet_detected"]) == [False, True]
    assert result.toplists["tracknet"]["freq"][0] == pytest.approx(20.07, abs=2e-3)
    result.write(tmp_path / "again.fits")
    ignored = ["*SUM", "CWDNN FORMAT"]
    assert fits.FITSDiff(FORMATS / "result-1.fits", tmp_path / "again.fits", ignore_keywords=ignored).identical


def test_version_1_weights():
    stored = read_tensors(path := FORMATS / "tracknet-1.safetensors", TrackNet.form)[0]
    assert all((tensor.numpy() == stored[name]).all() for name, tensor in TrackNet.load(path).state_dict().items())
    network = ResNet.load(FORMATS / "resnet-1.safetensors")
    assert network.log_odds(torch.ones(1, 1, 36, dtype=torch.complex64)).item() == pytest.approx(-0.21161, abs=1e-4)


def test_version_2_resnet_weights():
    network = ResNet.load(FORMATS / "resnet-2.safetensors")
    assert network.log_odds(torch.ones(1, 1, 36, dtype=torch.complex64)).item() == pytest.approx(-0.02789, abs=1e-4)


def test_a_version_1_result_of_the_cascade():
    toplists = SearchResult.read(FORMATS / "result-1-cascade.fits").toplists
    assert toplists["cascade"]["freq"][0] == toplists["mean2F"]["freq"][0] == pytest.approx(20.07, abs=2e-3)
    assert {"h0", "cosi", "psi", "mean2F_H1"} < set(toplists["cascade"].colnames)


def test_version_1_cascade_weights():
    network = Cascade.load(FORMATS / "cascade-1.safetensors")
    assert network.settings.hidden == 4 and network.head.population.tolist() == list(range(7))


def test_version_1_doublefft_weights():
    assert DoubleFFT.load(FORMATS / "doublefft-1.safetensors").head.population.tolist() == list(range(7))


def test_a_version_1_result_with_limits_and_every_table(tmp_path):
    result = concat([FORMATS / "result-1-limits.fits"])
    assert set(result.extras) == {"THRESHOLDS", "SFTS", "TRACKS", "EDGES"} and (result.bands["depth"] > 1).all()


def test_a_version_2_result():
    result = concat([FORMATS / "result-2.fits"])
    assert result.statuses[0].startswith("vetoed") and result.unexplained["mean2F"][0] > 200


@pytest.mark.parametrize("version", [1, 2])
def test_a_search_checkpoint_opens_and_its_tasks_are_to_be_redone(tmp_path, monkeypatch, version):
    monkeypatch.setattr("cw_dnn.io.cache._code_digest", lambda: b"later code")
    (tmp_path / "ckpt").write_bytes((FORMATS / f"search-checkpoint-{version}.sqlite").read_bytes())
    checkpoint = Checkpoint(tmp_path / "ckpt", {"freq": "[20.0, 20.1]", "added_since": "None"})
    bands = unpacked(checkpoint.get("bands 0 2 0"))["BANDS"]
    assert list(bands["cascade"]) == list(SearchResult.read(FORMATS / "result-1-limits.fits").bands["cascade"])
    assert not checkpoint.names and checkpoint.outdated == {"tail 0 1 0", "bands 0 2 0", "measure 0 1 0"}


def test_version_1_detector_states():
    recipe = read_recipe(find_recipe("resnet-1e5s-20Hz"), ("training.epochs=1", "resnet.span_s=5e4"))
    (stored,), (fresh,) = read_epochs(FORMATS / "states-1.safetensors", recipe), detector_epochs(recipe)
    assert stored.position_s == pytest.approx(fresh.position_s, abs=1e-6)


def test_a_version_1_checkpoint(tmp_path):
    (tmp_path / "w.ckpt").write_bytes((FORMATS / "checkpoint-1.safetensors").read_bytes())
    assert train.main([f"--recipe={FORMATS / 'checkpoint-1.toml'}", f"--output-file={tmp_path}/w", "--quiet"]) == 0
    assert read_tensors(tmp_path / "w", ResNet.form)[1]["cpu_s"] > 1000  # the checkpoint claims that much already


def test_a_version_1_benchmark():
    assert "| 1e5s-20Hz | 11.4 | 87.6 |" in render(TABLES, read_records(FORMATS / "benchmark-1"))


def test_a_newer_or_damaged_result_is_refused(tmp_path):
    path, content = tmp_path / "result.fits", (FORMATS / "result-1.fits").read_bytes()
    path.write_bytes(content)
    fits.setval(path, "CWDNN FORMAT", value=99)
    with pytest.raises(InputError, match="Upgrade"):
        SearchResult.read(path)
    path.write_bytes(content[:8640])
    with pytest.raises(InputError, match="truncated"):
        SearchResult.read(path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(InputError, match="No space"), atomic_write(tmp_path / "file") as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_version_1_follow_up(tmp_path):
    result = FollowUpResult.read(FORMATS / "followup-1.fits")
    assert list(result.verdicts) == ["signal", "unclear"] and list(result.candidates["note"]) == ["\u00fcber", "far"]
    assert result.groups["mean2F"][0] == pytest.approx(1084, abs=2) and len(result.samples(1)) == 50
    assert result.groups["by_time"].shape == (1, 6) and "signal: 1 rows" in repr(result)
