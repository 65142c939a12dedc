"""Parts of a result, as record arrays under the names of its tables, and how they are joined.

The order in which parts are joined changes nothing, so threads, workers and separate jobs give one answer.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.limits import NO_LIMIT
from cw_dnn.band.status import Status
from cw_dnn.data.records import columns_of
from cw_dnn.engine.odds import LOUD_ODDS
from cw_dnn.io.checkpoint import Arrays

TOUCHING_HZ = 1e-8
_SAME_HZ = 5e-5  # in the mean frequency at the detector
_SAME_TWO_F = 8.0, 0.1  # by how much, and by what share more, the 2F of two views of a source may differ
TOPLIST = "_toplist"
EDGES = "EDGES"  # a table for each statistic that fits sources; after the first, a number follows


def loudest(rows: NDArray, statistic: str, limit: int) -> NDArray:
    """A `limit` of 0 keeps all."""
    return rows[np.lexsort([rows["freq"], -rows[statistic]])[: limit or None]]


def _mark_copies(below: NDArray, above: NDArray, name: str) -> None:
    """Leave a source that two neighbouring bands both found in the one where it scores higher.

    Their fits may differ in sky position, but not in the frequency at the detector, nor by much in 2F.
    """
    same = np.abs(below["seen"][:, None] - above["seen"]) < _SAME_HZ
    same &= np.abs(below["twoF"][:, None] - above["twoF"]) < _SAME_TWO_F[0] + _SAME_TWO_F[1] * above["twoF"]
    higher = below[name][:, None] >= above[name]
    below["copy"] |= (same & ~higher).any(1)
    above["copy"] |= (same & higher).any(0)


def _settle_edges(part: Arrays, key: str) -> None:
    """Drop a statistic's copies, and keep in its table of edges the candidates of bands that lack a neighbour."""
    name = next(column for column in columns_of(part[key]) if column + TOPLIST in part)
    bands, toplist = part["BANDS"], part[name + TOPLIST]
    edges = part[key][np.argsort(part[key]["freq_min"], kind="stable")]
    home = np.searchsorted(bands["freq_min"], edges["freq_min"])
    touches = np.abs(bands["freq_min"][1:] - bands["freq_max"][:-1]) < TOUCHING_HZ
    indices, starts = np.unique(home, return_index=True)
    groups = list(zip(indices, np.split(edges, starts[1:]), strict=False))
    for (lower, below), (upper, above) in pairwise(groups):
        if upper == lower + 1 and touches[lower]:
            _mark_copies(below, above, name)
    for index, group in groups:
        kept = group[~group["copy"]]
        best = kept[[name, "pvalue"]][kept[name].argmax()] if len(kept) else (-np.inf, 1.0)
        bands[name][index], bands[f"{name}_pvalue"][index] = best
        if group[name].max() >= LOUD_ODDS > best[0]:  # it may be this band's after all, so the band is not quiet
            bands["status"][index] = Status.EDGE
            for column, value in NO_LIMIT._asdict().items() if "h0_limit" in (bands.dtype.names or ()) else ():
                bands[column][index] = value
    copies = edges[edges["copy"]]
    part[name + TOPLIST] = toplist[~np.isin(toplist["freq"] + 1j * toplist[name], copies["freq"] + 1j * copies[name])]
    part[key] = edges[~(np.r_[False, touches] & np.r_[touches, False])[home]]


def _pooled(tables: list[NDArray]) -> NDArray:
    """Average each SFT's noise over the bands that used it."""
    pooled = tables[0].copy()
    pooled["bands"] = sum(table["bands"] for table in tables)
    pooled["left_out"] = np.any([table["left_out"] for table in tables], 0)
    with np.errstate(all="ignore"):
        total = sum(np.nan_to_num(np.log(table["sqrt_sn"])) * table["bands"] for table in tables)
        pooled["sqrt_sn"] = np.exp(total / pooled["bands"])
    return pooled


def joined(parts: Sequence[Arrays], limit: int) -> Arrays:
    """Join parts that share no band."""
    whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0] if name != "SFTS"}
    whole["BANDS"] = whole["BANDS"][np.argsort(whole["BANDS"]["freq_min"])]
    if "UNEXPLAINED" in whole:
        whole["UNEXPLAINED"] = np.sort(whole["UNEXPLAINED"], order=["freq_min", "freq"])
    if "SFTS" in parts[0]:
        whole["SFTS"] = _pooled([part["SFTS"] for part in parts])
    for key in [key for key in whole if key.startswith(EDGES)]:
        _settle_edges(whole, key)
    for name in whole:
        if name.endswith(TOPLIST):
            whole[name] = loudest(whole[name], name.removesuffix(TOPLIST), limit)
    return whole
