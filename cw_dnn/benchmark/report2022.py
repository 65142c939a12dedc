"""The tables of doublefft's studies."""

from cw_dnn.benchmark.markdown import Records, counted, rounded, table, with_error


def _networks(records: Records, study: str) -> dict:
    return records.get("doublefft", {}).get(study, {}).get("networks", {})


def _vectors(records: Records) -> str:
    efficiency, confusion = _networks(records, "efficiency"), _networks(records, "confusion")
    rows = []
    for name in sorted({*efficiency, *confusion}):
        own = efficiency.get(name, {})
        depths = with_error(own.get("d95"), 1), with_error(own.get("first_rule_d95"), 1)
        count = str(own["curve"][0]["count"]) if own else ""
        lines = counted(confusion.get(name, {}).get("lines_right"))
        rows.append([name, count, *depths, counted(own.get("first_rule_false_alarm"), 2), lines])
    header = ["Network", "Sources", "D95 at 0.66%", "D95 by the first rule", "Its false alarms % (vectors)"]
    return table([*header, "Lines told from none % (vectors)"], rows)


def _lines(records: Records) -> str:
    rows = [
        [
            name,
            amplitude,
            with_error(line["d95"], 1),
            *(counted(line[f"{n}_rule_false_alarm"]) for n in ("first", "second")),
        ]
        for name, each in sorted(_networks(records, "lines").items())
        for amplitude, line in sorted(each.items(), key=lambda item: float(item[0]))
    ]
    return table(
        ["Network", "Line, sqrt(Sn)", "D95 at 10%", "False alarms % by the first rule (vectors)", "By the second"], rows
    )


def _patch(records: Records) -> str:
    rows = [
        [name, counted(record["curve"][0]), with_error(record["d95"], 1), str(record["rates"]["0.1"]["count"])]
        + [with_error(record["rates"][rate]) for rate in ("0.5", "0.1", "0.01")]
        for name, record in sorted(records.get("doublefft-patch", {}).items())
    ]
    return table(
        ["Data", "Found at depth 20, % (sources)", "D95", "Noise bands", "% at 50%", "% at 10%", "% at 1%"], rows
    )


def _cost(records: Records) -> str:
    if not (record := records.get("doublefft", {}).get("cost")):
        return ""
    rows = [
        [
            name,
            str(row["cells"]),
            *(rounded(1e3 * row[key]) for key in ("cpu_s", "forward_s")),
            f"{row['cpu_s'] / row['forward_s']:.2f}",
            f"{row['memory_mb']:.0f}",
        ]
        for name, row in sorted(record["regions"].items(), key=lambda item: item[1]["cells"])
    ]
    speed = table(["Region", "Grid points", "CPU ms per vector", "One forward pass", "Ratio", "Most MB"], rows)
    hours = [[name, rounded(value)] for name, value in sorted(record["all_sky_hours"].items())]
    return f"{speed}\n\n{table(['The whole sky to 100 Hz, extrapolated', 'Core-hours'], hours)}"


def sections(records: Records) -> list[tuple[str, str, str]]:
    return [
        (
            "doublefft, per vector",
            "In the 2022 paper's population. It has a D95 of 43.9 by its first rule, at 0.66% false alarms (quoted).",
            _vectors(records),
        ),
        (
            "doublefft beside a line",
            "Per vector, with a steady line in the source's bin. The paper reports a D95 of 3.62 beside a line of "
            "1 sqrt(Sn), and 39% and 10% false alarms by its two rules (quoted). "
            "An empty cell is outside the depths tried.",
            _lines(records),
        ),
        (
            "doublefft on a sky patch",
            "Whole searches of a patch 0.003 rad square, without spin-down. "
            "Sources are isotropic, and found at 1% per band.",
            _patch(records),
        ),
        (
            "doublefft's cost",
            "Of the `cwdnn_Search` command, with reading and all preprocessing, beside the paper's network alone. "
            "A vector is one bin at one grid point.",
            _cost(records),
        ),
    ]
