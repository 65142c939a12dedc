"""From the tasks' groups to the tables of a result."""

from typing import NamedTuple

import numpy as np
from astropy.table import Column, Table
from numpy.typing import NDArray

from cw_dnn.data.records import PARAMETERS, columns_of
from cw_dnn.followup.placing import Placed
from cw_dnn.followup.reasons import Reason, codes_of
from cw_dnn.io.checkpoint import Arrays
from cw_dnn.io.followups import VERDICTS
from cw_dnn.search.tables import UNITS

_SAME_SIGMAS = 4.0  # within which two bands have found one source
_LONGEST_NAME = 60  # of a column, which FITS limits
_FIRST = "mean2F", "cascade", "pvalue", "verdict", "reason", "group"
_UNITS = UNITS | {"line_freq": "Hz"}


class Grouped(NamedTuple):
    """The groups are in the order of their verdicts, and then loudest first."""

    groups: NDArray  # records
    task: NDArray[np.int64]  # of each group
    group_reason: NDArray[np.int64]
    group: NDArray[np.int64]  # of each row; -1 if it was not followed up
    reason: NDArray[np.int64]
    expected: NDArray[np.float64]


def _merged(groups: NDArray, signals: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return for each group the loudest that is the same source."""
    owner, names = np.arange(len(groups)), [name for name in PARAMETERS if name in columns_of(groups)]
    signals = signals[np.argsort(-groups["mean2F"][signals])]
    for index in signals:
        if owner[index] == index:
            near = signals[
                np.abs(groups["freq"][signals] - groups["freq"][index]) <= _SAME_SIGMAS * groups["freq_error"][index]
            ]
            is_same = [
                np.abs(groups[n][near] - groups[n][index]) <= _SAME_SIGMAS * groups[f"{n}_error"][index] for n in names
            ]
            owner[near[np.all(is_same, 0) & (owner[near] == near)]] = index
    return owner


def joined(tasks: list[Placed], done: list[Arrays], reason: NDArray[np.int64], empty: NDArray) -> Grouped:
    """`reason` is that of the rows that had no task, and `empty` has the fields of a group."""
    group, expected, parts = np.full(len(reason), -1), np.full(len(reason), np.nan), [empty]
    for (rows, _), each in zip(tasks, done, strict=True):
        reason[rows] = each["reason"]
        parts.append(each.pop("groups", empty))
        if "group" in each:
            group[rows], expected[rows] = each["group"] + sum(map(len, parts[:-1])), each["expected"]
    groups, task = np.concatenate(parts), np.arange(-1, len(tasks)).repeat(list(map(len, parts)))
    has = group >= 0
    group[has] = _merged(groups, np.unique(group[np.isin(reason, codes_of("signal"))]))[group[has]]
    rank = np.array([VERDICTS.index(each.verdict) * len(Reason) + each.code for each in Reason])
    rank[Reason.SIDELOBE.code] = rank[Reason.SOURCE.code]
    best = np.full(len(groups), rank.max() + 1)
    np.minimum.at(best, group[has], rank[reason[has]])
    order = np.lexsort([-groups["mean2F"], np.where(best > rank.max(), len(VERDICTS), best // len(Reason))])
    group[has] = np.argsort(order)[group[has]]
    order = order[: (best <= rank.max()).sum()]
    return Grouped(groups[order], task[order], best[order] % len(Reason), group, reason, expected)


def _verdict_columns(reason: NDArray[np.int64]) -> dict[str, NDArray]:
    used, index = np.unique(reason, return_inverse=True)
    words = [list(Reason)[code].split(": ") for code in used] or [["", ""]]
    return {
        name: np.array(each, bytes)[index]
        for name, each in zip(("verdict", "reason"), zip(*words, strict=True), strict=True)
    }


def _in_order(columns: dict[str, NDArray]) -> list[Column]:
    parameters = [each for name in PARAMETERS if name in columns for each in (name, f"{name}_error")]
    return [
        Column(columns[name], name, unit=_UNITS.get(name), copy=False)
        for name in dict.fromkeys([*parameters, *_FIRST, *columns])
    ]


def group_table(grouped: Grouped, detectors: tuple[str, ...], injection: NDArray) -> Table:
    columns, count = columns_of(grouped.groups, "freed"), len(grouped.groups)
    columns["line_detector"] = np.array([*detectors, ""], bytes)[columns["line_detector"]]
    columns["mean2F_first_half"], columns["mean2F_second_half"] = columns["by_half"].T
    rows = np.bincount(grouped.group[grouped.group >= 0], minlength=count)
    further = {"group": np.arange(1, count + 1), "rows": rows, "injection": injection}
    return Table(_in_order(columns | _verdict_columns(grouped.group_reason) | further), copy=False)


def candidate_table(given: Table, grouped: Grouped, groups: Table) -> Table:
    """A row that was not followed up has a group of its own, and no values."""
    is_alone, blank = grouped.group < 0, {"f": np.nan, "S": b"", "U": ""}
    columns = {}
    for name in (name for name in groups.colnames if groups[name].ndim == 1):
        values = np.asarray(groups[name])
        columns[name] = np.append(values, np.array(blank.get(values.dtype.kind, 0), values.dtype))[grouped.group]
    columns["group"][is_alone] = len(groups) + 1 + np.arange(is_alone.sum())
    columns |= _verdict_columns(grouped.reason) | {"expected2F": grouped.expected.astype(np.float32)}
    del columns["rows"]
    taken, table = {name.lower() for name in columns}, Table(copy=False)
    for column in given.itercols():
        name = column.info.name[:_LONGEST_NAME]
        while name.lower() in taken:
            name = f"given_{name}"
        taken.add(name.lower())
        table.add_column(column.astype(str) if column.dtype == object else column, name=name, copy=False)
    table.add_columns(_in_order(columns), copy=False)
    return table
