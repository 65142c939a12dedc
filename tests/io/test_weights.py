import numpy as np
import pytest
import safetensors.numpy
import torch

from cw_dnn.benchmark.cases import CASES
from cw_dnn.data.errors import InputError
from cw_dnn.io.tensors import read_tensors, write_tensors
from cw_dnn.io.weights import SHIPPED
from cw_dnn.papers.dreissigacker2019.network import ResNet, ResNetSettings, widest_signal_bins
from cw_dnn.statistics.tracknet import TrackNet
from cw_dnn.training.recipe import find_recipe, read_recipe


@pytest.mark.parametrize("kind", [{}, {"mixtures": 3, "tracks": 5}])
def test_weights_round_trip(tmp_path, kind):
    network = ResNet(ResNetSettings(kernel=8, filters=4, width=4, **kind), ("H1", "L1"), seed=3).eval()
    network.half().float().save(tmp_path / "w")  # the file's precision
    windows = torch.randn(3, 2, network.settings.window, dtype=torch.complex64)
    assert torch.equal(ResNet.load(tmp_path / "w").log_odds(windows), network.log_odds(windows))
    assert ResNet.load(tmp_path / "w").digest == network.digest != ResNet(network.settings, ("H1", "L1")).digest


def test_bad_files_name_the_cause(tmp_path):
    path, shipped = tmp_path / "w", SHIPPED / "tracknet.safetensors"
    arrays, metadata = read_tensors(shipped, TrackNet.form)
    settings = metadata["settings"]
    for make, message in [
        (lambda: None, "not a file"),
        (lambda: path.write_bytes(shipped.read_bytes()[:-50]), "truncated"),
        (lambda: safetensors.numpy.save_file({"x": np.ones(2)}, path), "another program"),
        (lambda: ResNet(ResNetSettings(), ("H1",)).save(path), "holds resnet weights, not tracknet"),
        (lambda: write_tensors(path, TrackNet.form._replace(version=2), arrays), "format version 2.*Upgrade"),
        (lambda: write_tensors(path, TrackNet.form, arrays, settings=settings | {"hidden": 8}), "do not fit"),
        (
            lambda: write_tensors(path, TrackNet.form, {k: v * np.nan for k, v in arrays.items()}, settings=settings),
            "finite",
        ),
    ]:
        make()
        with pytest.raises(InputError, match=message):
            TrackNet.load(path)


TWO_DETECTORS = [case.seen_by(("H1", "L1")) for case in CASES.values() if case.span == "1e5"]


@pytest.mark.parametrize("case", [*CASES.values(), *TWO_DETECTORS], ids=lambda case: case.name)
def test_each_case_ships_the_papers_network(case):
    name, path = case.name, SHIPPED / f"resnet-{case.name}.safetensors"
    network = ResNet.load(path)
    assert path.stat().st_size < 2e6 and network.detectors == case.detectors
    assert len(network.blocks) == {"1e5": 6, "1e6": 12}[case.span]
    assert network.settings.window >= 2 * widest_signal_bins(float(case.span), float(case.freq_hz))
    assert network.settings == ResNet(read_recipe(find_recipe(f"resnet-{name}")).settings, ("H1",)).settings


def test_the_shipped_tracknet_is_the_recipes():
    assert TrackNet.load().settings == read_recipe(find_recipe("tracknet")).settings
