"""However a search is split, run or killed, it gives one answer."""

import contextlib
import json
import os
import random
import re
import resource
import shlex
import signal
import sqlite3
import subprocess
import sysconfig
import threading
import time
from pathlib import Path

import htcondor2
import numpy as np
import psutil
import pytest
from astropy.io import fits
from helpers import START, assert_same, changed, joined, make_sfts, source, stamps

from cw_dnn.cli import concat, workflow
from cw_dnn.cli.search import main
from cw_dnn.compute.cluster import Cluster
from cw_dnn.search import InputError, SearchResult, search
from cw_dnn.search.cost import estimate
from cw_dnn.search.job import Job

SCRIPTS = Path(sysconfig.get_path("scripts"))
RANGE, TIMESTAMPS = (21.0, 23.0), stamps(detectors=("H1", "L1"))  # two frequency blocks
OPTIONS = {"toplist_limit": 60}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    sources = joined(*(source(freq, 6, TIMESTAMPS.middle_gps) for freq in (21.5, 22.00001, 22.61)))  # two on edges
    return make_sfts(tmp_path_factory.mktemp("sfts") / 'it\'s "my" $(data) #1', TIMESTAMPS, 22, sources, half_width=1.3)


@pytest.fixture
def whole(files, rough_calibration, _found={}):  # noqa: B006
    if not _found:
        _found[0] = search(files, RANGE, threads=1, **OPTIONS)
    return _found[0]


def command(files, folder, *more):
    options = f"--sft-files={files}", "--freq=21,23", "--toplist-limit=60", f"--output-file={folder}/out.fits", "-q"
    return changed([*options, f"--ckpt-output-file={folder}/ckpt"], *more)


def finished_tasks(path):
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database:
        tables = database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        return {name for (name,) in database.execute("SELECT name FROM done")} - {"identity"} if tables else set()


def test_threads_and_workers_agree_and_listen_only_on_loopback(files, whole, monkeypatch):
    assert whole.bands["cascade_detected"].sum() == 3
    assert_same(whole, search(files, RANGE, threads=3, **OPTIONS))
    real, hosts = Cluster.run, set()

    def watched(cluster, *given):
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            hosts.update(each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN)
        return real(cluster, *given)

    monkeypatch.setattr(Cluster, "run", watched)
    assert_same(whole, search(files, RANGE, workers=2, **OPTIONS))
    assert hosts == {"127.0.0.1"}
    with pytest.raises(AssertionError):  # control
        assert_same(whole, search(files, RANGE, f1dot=(-0.9e-10, 0), **OPTIONS))


@pytest.mark.long
def test_a_real_scheduler_with_a_worker_that_is_killed(files, whole, tmp_path, monkeypatch):
    from distributed import Client

    local = (
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        f"--scheduler-file={tmp_path}/s.json",
    )
    started = [subprocess.Popen([SCRIPTS / "dask", "scheduler", "--port=0", *local], stderr=subprocess.DEVNULL)]
    worker = [SCRIPTS / "dask", "worker", "--nthreads=1", "--no-nanny", *local]
    started += [subprocess.Popen(worker, cwd="/", stderr=subprocess.DEVNULL) for _ in range(2)]
    try:
        with Client(scheduler_file=f"{tmp_path}/s.json", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        real = Cluster.run

        def fatal(cluster, *given):
            for result in real(cluster, *given):
                started[1].kill()
                yield result

        monkeypatch.setattr(Cluster, "run", fatal)
        address = json.loads((tmp_path / "s.json").read_text())["address"]
        assert_same(whole, search(files, RANGE, scheduler=address, **OPTIONS))
    finally:
        for process in started:
            process.kill()
            process.wait()
    monkeypatch.setattr("cw_dnn.compute.cluster._CONNECT_S", 0.5)
    with pytest.raises(InputError, match="nothing answers"):
        search(files, RANGE, scheduler=address)


def test_kills_and_a_full_disk_lose_nothing_finished(files, whole, tmp_path, monkeypatch):
    words, done, rng = command(files, tmp_path, "--threads=1"), set(), random.Random(0)
    small = "import sys, cw_dnn.search.job as job, cw_dnn.cli.search as cli; job._MOST_BANDS = 2; sys.exit(cli.main())"
    program = [SCRIPTS / "python", "-c", small, *words]
    for _ in range(2):
        process = subprocess.Popen(program)
        while process.poll() is None and not (
            (tmp_path / "ckpt").exists() and len(finished_tasks(tmp_path / "ckpt")) > len(done) + 1
        ):
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        assert process.wait() == -signal.SIGKILL and not (tmp_path / "out.fits").exists()
        assert done < finished_tasks(tmp_path / "ckpt")
        done = finished_tasks(tmp_path / "ckpt")

    size = (tmp_path / "ckpt").stat().st_size + 30_000
    full = subprocess.run(
        program,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
    )
    assert full.returncode == 1 and "Free some space" in full.stderr and "Traceback" not in full.stderr
    assert done <= finished_tasks(tmp_path / "ckpt") and not (tmp_path / "out.fits").exists()
    done = finished_tasks(tmp_path / "ckpt")

    real, ran = Job.run, set()
    monkeypatch.setattr("cw_dnn.search.job._MOST_BANDS", 2)
    monkeypatch.setattr(Job, "run", lambda job, task, *given: ran.add(task.name) or real(job, task, *given))
    assert main(words) == 0 and ran and not ran & done
    assert_same(whole, SearchResult.read(tmp_path / "out.fits"))


def test_a_checkpoint_of_another_search_is_refused(files, whole, tmp_path, capsys):
    words = command(files, tmp_path, "--freq=21,21.1")
    assert main(words) == 0
    other, kept = (
        make_sfts(tmp_path / "other", TIMESTAMPS, 22, seed=1, half_width=1.3),
        (tmp_path / "ckpt").read_bytes(),
    )
    model = Path(__file__).parents[1] / "store/formats/cascade-1.safetensors"
    for option, message in {
        f"--sft-files={other}": "other SFTs",
        "--effort=2": "other --effort",
        f"--model={model}": "other weights",
    }.items():
        assert main(changed(words, option)) == 1 and message in capsys.readouterr().err
    assert (tmp_path / "ckpt").read_bytes() == kept
    assert main(changed(words, f"--output-file={tmp_path}/b.fits", f"--ckpt-output-file={tmp_path}/out.fits")) == 1
    assert "not a checkpoint" in capsys.readouterr().err and SearchResult.read(tmp_path / "out.fits")


def test_an_upgrade_redoes_a_checkpoints_tasks_and_says_so(files, whole, tmp_path, monkeypatch, caplog):
    real, ran = Job.run, []
    monkeypatch.setattr(Job, "run", lambda job, task, *given: ran.append(task.name) or real(job, task, *given))

    def resumed():
        ran.clear()
        caplog.clear()
        result = search(files, (21, 21.05), threads=1, ckpt_output_file=tmp_path / "ckpt")
        return result, set(ran), caplog.text

    first, tasks, _ = resumed()
    with contextlib.closing(sqlite3.connect(tmp_path / "ckpt")) as database, database:
        database.execute("UPDATE done SET stamp = 'other code'")
        database.execute("UPDATE done SET data = 'arrays of another layout' WHERE name != 'identity'")
    second, redone, message = resumed()
    assert redone == tasks and f"{len(tasks)} finished tasks from another version" in message
    assert_same(first, second)
    assert resumed()[1:] == (set(), "")


def test_jobs_that_calibrate_at_once_share_a_cache(files, rough_calibration, tmp_path, monkeypatch):
    monkeypatch.setenv("CWDNN_CACHE", str(tmp_path))
    results = []
    threads = [threading.Thread(target=lambda: results.append(search(files, (21, 21.05), threads=1))) for _ in range(2)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert_same(*results)
    assert_same(results[0], search(files, (21, 21.05)))
    assert sorted(path.name.split("-")[0] for path in tmp_path.iterdir()) == ["levels", "noise"]


def test_split_jobs_join_to_the_same_result(files, whole, tmp_path, capsys):
    names = [f"{tmp_path}/{name}.fits" for name in "abc"]
    for name, part in zip(names, [(21, 21.5), (21.5, 22), (22, 23)], strict=True):
        search(files, part, **OPTIONS).write(name)
    assert sum(SearchResult.read(name).bands["cascade_detected"].sum() for name in names) > 3  # edges count twice

    def join(*words):
        return concat.main([f"-o{tmp_path}/out.fits", *words]), capsys.readouterr().err

    assert join(*names[::-1]) == (0, "")
    assert_same(whole, SearchResult.read(tmp_path / "out.fits"))
    assert join("-i", f"{names[0]},{names[2]}") == (0, "cwdnn_Concat: these bands are missing: 21.5 to 22 Hz.\n")
    (tmp_path / "out.fits").rename(tmp_path / "ac.fits")
    assert join(f"{tmp_path}/ac.fits", names[1]) == (0, "")
    assert_same(whole, SearchResult.read(tmp_path / "out.fits"))
    assert "missing: 22 to 23 Hz" in join(*names[:2], "--freq=21,23")[1]
    assert "overlap at 21 Hz" in join(names[0], f"{tmp_path}/ac.fits")[1]

    search(make_sfts(tmp_path / "other", TIMESTAMPS, 22, seed=1, half_width=1.3), (21.5, 22), **OPTIONS).write(names[1])
    assert "different data" in join(*names[:2])[1]
    for key, what in {"DATE-OBS GPS": "reference times", "WEIGHTS": "weights", "NSFTS": "data"}.items():
        Path(names[1]).write_bytes(Path(names[2]).read_bytes())
        fits.setval(names[1], key, value=1)
        assert f"different {what}" in join(*names[:2])[1]


def test_a_workflows_jobs_give_the_same_result(files, whole, tmp_path, monkeypatch):
    folder = tmp_path / "my 'dag' $(x)"
    monkeypatch.setattr("cw_dnn.cli.dag.estimate", lambda *given: estimate(*given)._replace(band_s=np.full(40, 3600.0)))
    options = [f"-I{files}", "--freq=21,23", "--toplist-limit=60", f"-o{folder}", "--job-hours=20"]
    assert workflow.main([*options, "--accounting-group=a b\nqueue"]) == 1
    assert workflow.main([*options, "--accounting-group=ligo.dev.o4.cw"]) == 0
    assert workflow.main(options) == 1  # the folder is in use
    monkeypatch.chdir(folder)
    (folder / "cache").symlink_to(os.environ["CWDNN_CACHE"])
    dag = (folder / "search.dag").read_text()
    nodes = re.findall(r'JOB (\w+) (\S+)\nVARS \1 name="\1"\nRETRY \1 3\n', dag)
    assert len(nodes) == 3 and dag.endswith("PARENT search00000 search00001 CHILD merge\n")
    for name, submit_file in nodes:
        submit = htcondor2.Submit((folder / submit_file).read_text())
        submit["name"] = name
        assert submit["accounting_group"] == "ligo.dev.o4.cw" and 500 < int(submit["request_memory"][:-2]) < 8000
        subprocess.run([submit.expand("executable"), *shlex.split(submit.expand("arguments").strip('"'))], check=True)
    assert_same(whole, SearchResult.read("result.fits"))


def test_a_dry_run_writes_no_result(files, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CWDNN_CACHE", str(tmp_path))
    assert main(command(files, tmp_path, "--dry-run")) == 0
    assert re.search(r"40 bands.*CPU time: \d+ s.*memory: \d+ MB.*Weave: about", capsys.readouterr().out, re.DOTALL)
    assert all(path.name.startswith("levels-") for path in tmp_path.iterdir())  # in the cache


def test_injections_leave_the_files_alone(files, whole):
    injected = f"{{Alpha=1;Delta=0.2;Freq=21.22;refTime={START};h0=2e-24;cosi=1}}"
    result = search(files, (21.2, 21.25), injections=injected)
    assert result.bands["cascade_detected"][0] and not whole.bands["cascade_detected"][4]
    assert result.header["SFT CHECKSUMS"] == whole.header["SFT CHECKSUMS"] and "INJECTIONS" in result.header
