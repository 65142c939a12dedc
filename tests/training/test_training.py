import subprocess
import sys

import pytest
from helpers import make_sfts, stamps

from cw_dnn.cli.train import main
from cw_dnn.data.errors import InputError
from cw_dnn.engine.network import Cascade
from cw_dnn.io.tensors import read_tensors
from cw_dnn.papers.dreissigacker2019.network import ResNet
from cw_dnn.registry import load_networks
from cw_dnn.statistics.tracknet import TrackNet
from cw_dnn.training import loop
from cw_dnn.training.epochs import detector_epochs
from cw_dnn.training.recipe import SHIPPED, read_recipe
from cw_dnn.training.recorded import RecordedNoise

RECIPES = {
    "tracknet": """detectors = ["H1", "L1"]
        [tracknet]
        [training]
        rounds = 4
        epochs = 2
        scenes = 2
        validation_scenes = 2
        bands_per_round = 12
        validation_bands = 12
        span_s = [1e5, 2e5]
        freq_hz = [15, 30]
        glitchy_share = 0.8
        glitches_per_day = [2, 4]
        learning_rate = 0.01""",
    "resnet": """[resnet]
        kernel = 8
        filters = 16
        width = 8
        mixtures = 8
        tracks = 8
        [training]
        rounds = 4
        epochs = 2
        signals = 200
        validation_signals = 200
        steps_per_round = 20
        batch = 32
        learning_rate = 0.01""",
}
RECIPES["cascade"] = RECIPES["tracknet"].replace("[tracknet]", "[cascade]")
FORMATS = {"cascade": Cascade.form, "tracknet": TrackNet.form, "resnet": ResNet.form}


def command(folder, name, output):
    (folder / "recipe.toml").write_text(RECIPES[name])
    return [f"--recipe={folder}/recipe.toml", f"--output-file={folder}/{output}", "--threads=1", "--quiet"]


@pytest.mark.parametrize("name", RECIPES)
def test_training_learns_and_resumes_to_the_same_weights(tmp_path, monkeypatch, capsys, name):
    assert main(command(tmp_path, name, "whole")) == 0
    whole, record = read_tensors(tmp_path / "whole", FORMATS[name])
    assert record["history"][-1]["loss"] < 0.8 * record["history"][0]["loss"]

    real_round, rounds = loop.Trainer._round, []

    def interrupted(trainer):
        rounds.append(trainer.progress.rounds_done)
        if rounds == [0, 1, 2]:
            raise KeyboardInterrupt
        real_round(trainer)

    monkeypatch.setattr(loop.Trainer, "_round", interrupted)
    monkeypatch.setattr(loop, "CHECKPOINT_S", 0)
    assert main(command(tmp_path, name, "resumed")) == 130
    assert not (tmp_path / "resumed").exists()
    assert main([*command(tmp_path, name, "resumed"), "--set=training.seed=1"]) == 1
    assert "another recipe" in capsys.readouterr().err
    assert main(command(tmp_path, name, "resumed")) == 0
    assert rounds == [0, 1, 2, 2, 3]
    resumed = read_tensors(tmp_path / "resumed", FORMATS[name])[0]
    assert all((whole[key] == resumed[key]).all() for key in whole)
    assert not (tmp_path / "resumed.ckpt").exists()

    assert main([*command(tmp_path, name, "tuned"), f"--model={tmp_path}/whole", "--set=training.rounds=1"]) == 0
    assert read_tensors(tmp_path / "tuned", FORMATS[name])[1]["history"][0]["loss"] < record["history"][0]["loss"]


@pytest.mark.parametrize("name", ["cascade", "tracknet"])
def test_fine_tuning_on_a_users_noise(tmp_path, monkeypatch, capsys, name):
    files, used = make_sfts(tmp_path / "sfts", stamps(timebase=900, gaps=True), 20.3, half_width=0.6), []
    real = RecordedNoise.bins

    def watched(noise, *given):
        used.append({stretch.band for stretch in noise.stretches})
        return real(noise, *given)

    monkeypatch.setattr(RecordedNoise, "bins", watched)
    sizes = [f"--set=training.{change}" for change in ("rounds=1", "bands_per_round=8", "validation_bands=8")]
    words = [*command(tmp_path, name, "w"), f"--noise-sfts={files}", *sizes]
    assert main([*words, "--freq=20/0.2"]) == 1 and "needs 10" in capsys.readouterr().err
    assert main([*words, "--freq=20/0.6"]) == 0
    held_out = min(used, key=len)
    assert held_out != max(used, key=len) and all(bands == held_out or not bands & held_out for bands in used)
    assert "20 to 20.6 Hz" in read_tensors(tmp_path / "w", FORMATS[name])[1]["noise"]


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        (
            "doublefft",
            "epochs=1 scenes=2 validation_scenes=1 bands_per_round=4 validation_bands=4 span_s=[4.2e6,4.3e6]",
        ),
        ("doublefft-paper-spin-down", "epochs=1 steps_per_round=2 batch=8 validation_vectors=8"),
    ],
)
def test_doubleffts_networks_are_fine_tuned(tmp_path, recipe, changes):
    start, words = recipe.removesuffix("-spin-down"), [f"--set=training.{each}" for each in changes.split()]
    assert (
        main([f"--recipe={recipe}", f"--model={start}", f"-o{tmp_path}/w", "--set=training.rounds=1", "-q", *words])
        == 0
    )
    (before,), (after,) = (load_networks([path]).values() for path in (start, tmp_path / "w"))
    history = read_tensors(tmp_path / "w", after.form)[1]["history"]
    assert type(before) is type(after) and len(history) == 2 and history[0]["loss"] != history[1]["loss"]


def test_training_needs_no_lalsuite_once_the_states_are_in_a_file(tmp_path):
    words = [*command(tmp_path, "resnet", "w"), f"--states-file={tmp_path}/states", "--set=training.rounds=1"]
    detector_epochs(read_recipe(tmp_path / "recipe.toml"), tmp_path / "states")
    blocked = "import sys; sys.modules.update(lal=None, lalpulsar=None, astropy=None)"
    script = f"{blocked}; from cw_dnn.cli.train import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", script, *words], check=True)
    assert ResNet.load(tmp_path / "w").settings.width == 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tracknet]\n[training]\nrouns = 3", "unknown field `rouns`.*rounds"),
        ("[tracknet]\n[trainig]", "unknown key 'trainig'"),
        ("[tracknet]\n[training]\nrounds = -1", ">= 1.*rounds"),
        ("[tracknet]\n[training]\nrounds = 2.5", "Expected `int`"),
        ("[tracknet]\n[training]\nlearning_rate = nan", "`float` >=.*learning_rate"),
        ("[resnet]\nfreq_hz = 100", "Expected `array`"),
        ("detectors = ['X9']\n[resnet]", "'detectors'"),
        ("[training]", "names no network"),
        ("[resnet\n", "not valid TOML.*line 1"),
    ],
)
def test_bad_recipes(tmp_path, text, message):
    (tmp_path / "r").write_text(text)
    with pytest.raises(InputError, match=message):
        read_recipe(tmp_path / "r")


def test_a_recipe_reads_as_windows_saves_it(tmp_path):
    (tmp_path / "r").write_text('\ufeffDetectors = ["l1"]\r\n[ResNet]\r\nBlocks = 4\r\n', newline="")
    recipe = read_recipe(tmp_path / "r", ("resnet.width=16",))
    assert (recipe.detectors, recipe.settings.blocks, recipe.settings.width) == (("L1",), 4, 16)


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_recipes_are_valid(path):
    assert path.stem.replace("doublefft-paper", "fourclass").startswith(read_recipe(path).task.network_type.table)
