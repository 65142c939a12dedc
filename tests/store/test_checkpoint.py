"""Scores made by other code are never taken for this code's."""

from pathlib import Path

import pytest

from cw_dnn.benchmark.cases import CASES, Trial
from cw_dnn.benchmark.trials import Entrant, Outcome, TrialLog
from cw_dnn.data.errors import InputError
from cw_dnn.io.checkpoint import Checkpoint

SEARCH = {"--freq": "20", "weights": "shipped"}


def upgrade(monkeypatch):
    monkeypatch.setattr("cw_dnn.io.cache._code_digest", lambda: b"later code")


def test_an_upgrade_outdates_each_task_until_it_is_redone(tmp_path, monkeypatch):
    path = tmp_path / "ckpt"
    for name in "ab":
        Checkpoint(path, SEARCH).put(name, b"old")
    assert Checkpoint(path, SEARCH).names == {"a", "b"}
    upgrade(monkeypatch)
    later = SEARCH | {"weights": "retrained", "--added-since": "None"}
    assert Checkpoint(path, later).outdated == {"a", "b"}
    Checkpoint(path, later).put("a", b"new")
    resumed = Checkpoint(path, later)
    assert (resumed.names, resumed.outdated, resumed.get("a")) == ({"a"}, {"b"}, b"new")
    for name in ("weights", "--added-since"):
        with pytest.raises(InputError, match=f"other {name}"):
            Checkpoint(path, later | {name: "changed"})


def test_an_old_checkpoint_of_another_search_is_left_as_it_is(tmp_path):
    content = (Path(__file__).with_name("formats") / "search-checkpoint-1.sqlite").read_bytes()
    (tmp_path / "ckpt").write_bytes(content)
    with pytest.raises(InputError, match="other --freq"):
        Checkpoint(tmp_path / "ckpt", SEARCH)
    assert (tmp_path / "ckpt").read_bytes() == content


def test_a_benchmarks_trials_do_not_outlive_their_code(tmp_path, monkeypatch):
    given = tmp_path, CASES["1e5s-20Hz"], Entrant("name", "weights", score=max)
    TrialLog(*given).add(Trial(0, 10), Outcome(1.0, 0.1))
    assert TrialLog(*given).outcomes == {Trial(0, 10): Outcome(1.0, 0.1)}
    upgrade(monkeypatch)
    assert not TrialLog(*given).outcomes
