"""What a follow-up costs: beside PyFstat's MCMC, and for a great many rows."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from cw_dnn.benchmark.commands import MAIN, measured
from cw_dnn.benchmark.followup import SEGMENT_S, FollowUpStudy
from cw_dnn.data.errors import InputError
from cw_dnn.data.records import DOPPLER, doppler_of, records
from cw_dnn.engine.errors import covariance_of
from cw_dnn.io.followups import FollowUpFile
from cw_dnn.io.text import command_words

_WALKERS, _TEMPERATURES, _STEPS = 64, 3, 80  # of the MCMC; the last, in each stage
_GROWTH = 4.0  # of its coherence time from stage to stage, at most
_BOX_MISMATCH = 1.5  # of its prior around a row, in each parameter with the others free
_WHOLE = 0.95


def _by_mcmc(study: FollowUpStudy, files: list[Path], row: np.ndarray) -> np.ndarray:
    """Return the loudest source of PyFstat's ladder of coherence times (Ashton & Prix, Phys. Rev. D 97, 103020)."""
    try:
        import pyfstat
    except ImportError as error:
        raise InputError(f"`study`: this one needs PyFstat ({error}). Run: pip install pyfstat") from error
    timestamps, model, names = study.noise.timestamps, study.setup.model, ("F0", "Alpha", "Delta", "F1")
    reach = np.sqrt(np.diag(covariance_of(model, row, study.whitening @ study.whitening.T / _BOX_MISMATCH)[0]))
    prior: dict[str, Any] = {
        name: {"type": "unif", "lower": value - half, "upper": value + half}
        for name, value, half in zip(names, row[0], reach, strict=True)
    }
    first = round(timestamps.span_s / SEGMENT_S)
    counts = np.rint(np.geomspace(first, 1, int(np.ceil(np.log(first) / np.log(_GROWTH))) + 1)).astype(int).tolist()
    with tempfile.TemporaryDirectory(prefix="cwdnn-pyfstat-") as folder:
        search = pyfstat.MCMCFollowUpSearch(
            label="rival",
            outdir=folder,
            sftfilepattern=";".join(map(str, files)),
            theta_prior=prior | {"F2": 0},
            tref=model.ref_time_gps,
            minStartTime=int(timestamps.first_gps),
            maxStartTime=int(timestamps.first_gps + timestamps.span_s),
            nwalkers=_WALKERS,
            ntemps=_TEMPERATURES,
            log10beta_min=-0.5,
        )
        stages = [((_STEPS, _STEPS * (count == 1)), count, False) for count in counts]
        search.run(
            run_setup=stages,
            save_pickle=False,
            export_samples=False,
            save_loudest=False,
            plot_walkers=False,
            gen_tex_table=False,
            log_table=False,
        )
        best = search.get_max_twoF()[0]
    return records(**{name: [best[key]] for name, key in zip(DOPPLER, names, strict=True)})


def beside_pyfstat(study: FollowUpStudy, count: int) -> dict[str, Any]:
    """Both get the loudest rows of the same sources. Ours gets the whole toplist, and is timed with its start."""
    spectra, patch, sources = study.with_sources(10**3 + 1)
    with study.searched(spectra, study.noise.band, patch, 2000) as searched:
        own = study.own_rows(searched.toplist, sources)
        chosen = np.flatnonzero(own >= 0)[:count]
        started = time.process_time()
        result = study.followed(*searched)
        ours_s, rows = (
            time.process_time() - started,
            doppler_of(Table.read(searched.toplist, 1, unit_parse_strict="silent")),
        )
        started = time.process_time()
        theirs = np.concatenate([_by_mcmc(study, searched.sft_files, rows[[own[index]]]) for index in chosen])
        their_s = time.process_time() - started
    needed = _WHOLE * study.two_f(spectra, sources.take(chosen).doppler)
    return {
        "candidates": len(chosen),
        "cpu_s": their_s / len(chosen),
        "recovered": int((study.two_f(spectra, theirs) >= needed).sum()),
        "our_cpu_s": ours_s,
        "our_rows": len(rows),
        "our_signals": int((result.groups["verdict"] == "signal").sum()),
        "our_recovered": int((np.array(result.candidates["mean2F"])[own[chosen]] >= needed).sum()),
    }


def many_rows(study: FollowUpStudy, rows: int) -> dict[str, Any]:
    """Run the command on the toplist of one band that holds sources."""
    spectra, patch, _ = study.with_sources(10**3 + 3)
    with study.searched(spectra, study.noise.band, patch, rows) as (files, toplist):
        output, options = (
            toplist.with_name("followed.fits"),
            {"threads": 1, "quiet": True, "effort": study.bench.choices.options.effort},
        )
        words = command_words(sft_files=";".join(map(str, files)), candidates=toplist, output_file=output, **options)
        usage, result = measured([sys.executable, "-c", MAIN.format("followup"), *words]), FollowUpFile.read(output)
    return {
        "rows": len(result.candidates),
        "groups": len(result.groups),
        "cpu_s": usage.cpu_s,
        "memory_mb": usage.memory_mb,
    }
