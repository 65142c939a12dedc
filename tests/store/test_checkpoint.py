"""Scores made by other code are never taken for this code's."""

from pathlib import Path

import pytest

from cw_dnn.benchmark.trials import Trials
from cw_dnn.cli.benchmark import main
from cw_dnn.data.errors import InputError
from cw_dnn.io.checkpoint import Checkpoint

SEARCH = {"freq": "20", "weights": "shipped", "cascade-untrained": "a statistic of a benchmark"}


def upgrade(monkeypatch):
    monkeypatch.setattr("cw_dnn.io.cache._code_digest", lambda: b"later code")


def test_an_upgrade_outdates_each_task_until_it_is_redone(tmp_path, monkeypatch):
    path = tmp_path / "ckpt"
    for name in "ab":
        Checkpoint(path, SEARCH).put(name, b"old")
    assert Checkpoint(path, SEARCH).names == {"a", "b"}
    upgrade(monkeypatch)
    later = SEARCH | {"weights": "retrained", "added_since": "None"}
    assert Checkpoint(path, later).outdated == {"a", "b"}
    Checkpoint(path, later).put("a", b"new")
    resumed = Checkpoint(path, later)
    assert (resumed.names, resumed.outdated, resumed.get("a")) == ({"a"}, {"b"}, b"new")
    for name in ("weights", "added_since"):
        with pytest.raises(InputError, match=f"other `?{name}"):
            Checkpoint(path, later | {name: "changed"})


def test_an_old_checkpoint_of_another_search_is_left_as_it_is(tmp_path):
    content = (Path(__file__).with_name("formats") / "search-checkpoint-1.sqlite").read_bytes()
    (tmp_path / "ckpt").write_bytes(content)
    with pytest.raises(InputError, match="other `freq`"):
        Checkpoint(tmp_path / "ckpt", SEARCH)
    assert (tmp_path / "ckpt").read_bytes() == content


def test_a_benchmarks_trials_do_not_outlive_their_code(tmp_path, monkeypatch):
    calls, real = [], Trials.run
    monkeypatch.setattr(Trials, "run", lambda *given: calls.append(1) or real(*given))

    def run():
        words = "--quick -q --statistics=energy --injections=2 --ladder=0 --noise-bands=0"
        assert main([f"-o{tmp_path}", *words.split()]) == 0
        return len(calls)

    assert [run(), run()] == [2, 2]
    upgrade(monkeypatch)
    assert run() == 4
