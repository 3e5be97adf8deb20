"""A result's figures, for the terminal."""

from pathlib import Path
from typing import Any

from tandem_rlvr.evaluation import results


def with_interval(value: float | None, interval: list[float] | None, scale: float = 100, form: str = ".1f") -> str:
    if value is None:
        return "n/a"
    bounds = f" [{interval[0] * scale:{form}}, {interval[1] * scale:{form}}]" if interval else ""
    return f"{value * scale:{form}}{bounds}"


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_result(path: Path) -> None:
    header = results.read_header(path)
    {"legibility": _print_legibility, "drift": _print_drift}.get(header["phase"], _print_scores)(header)
    print(f"  in {path}", flush=True)


def _print_scores(header: results.Header) -> None:
    names = [*header["benchmarks"], *(["macro"] if len(header["benchmarks"]) > 1 else [])]
    first, *others = header["metrics"]["macro"]
    ks, shares = [first, *others[-1:]], header.get("share_of_solo")

    def cell(table: dict[str, Any], name: str) -> Any:
        return table["macro"] if name == "macro" else table["by_benchmark"][name]

    rows = [["", *ks, "truncated", "no answer", *(["pass@1 as % of solo"] if shares else [])]]
    for name in names:
        metrics, intervals, rates = (cell(header[key], name) for key in ("metrics", "intervals", "rates"))
        rows.append(
            [name, *(with_interval(metrics[k], intervals[k]) for k in ks), *(f"{r:.1%}" for r in rates.values())]
        )
        rows[-1] += [with_interval(**cell(shares, name)[first])] if shares else []
    print(f"{header['phase']}: % right, with 95% intervals")
    print_table(rows)
    if header["grader_timeouts"] or header["grader_errors"]:
        print(
            f"  warning: {header['grader_timeouts']} grader timeout(s) and {header['grader_errors']} error(s) scored 0"
        )


def _print_legibility(header: results.Header) -> None:
    values = header["by_benchmark"] | {"macro": header["macro_ce"]}
    intervals = header["intervals"]["by_benchmark"] | {"macro": header["intervals"]["macro_ce"]}
    print(
        f"legibility: nats a token, lower is better; {header['n_scored']} texts scored, {header['n_dropped']} dropped"
    )
    print_table([[name, with_interval(value, intervals[name], 1, ".3f")] for name, value in values.items()])


def _print_drift(header: results.Header) -> None:
    print("drift: Jensen-Shannon divergence from the base, in nats")
    rows = [[name, f"{divergence['total']:.5f}"] for name, divergence in header["jensen_shannon"].items()]
    if moved := header.get("most_moved"):
        rows.append(["tandem - grpo", with_interval(**header["tandem_minus_grpo"], scale=1, form="+.5f")])
        rows.append(["most-moved tokens reversed", f"{moved['reversed_share']:.0%} of {len(moved['tokens'])}"])
        rows.append(["their rank correlation", with_interval(moved["rank_correlation"], None, 1, ".2f")])
    print_table(rows)
