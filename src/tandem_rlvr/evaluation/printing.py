"""Printing a result's figures in the terminal."""

from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import printable
from tandem_rlvr.runs import results


def with_interval(value: float | None, interval: list[float] | None, scale: float = 100, form: str = ".1f") -> str:
    if value is None:
        return "n/a"
    bounds = f" [{interval[0] * scale:{form}}, {interval[1] * scale:{form}}]" if interval else ""
    return f"{value * scale:{form}}{bounds}"


def print_table(rows: list[list[str]]) -> None:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_result(path: Path) -> None:
    from tandem_rlvr.evaluation.phase import reader_of

    header = results.read_header(path)
    reader, printers = reader_of(header["phase"]), {"legibility": _print_legibility, "drift": _print_drift}
    (reader.print if reader else printers.get(header["phase"], _print_scores))(header)
    for warning in reader.warnings(header) if reader else ():
        print(f"  warning: {warning}")
    print(f"  in {path}", flush=True)


def print_juniors(handoffs: list[Path]) -> None:
    print("handoff pass@1 (%), by junior")
    headers = map(results.read_header, handoffs)
    print_table(
        [
            [h["junior"], with_interval(*(h[key]["macro"]["pass@1"] for key in ("metrics", "intervals")))]
            for h in headers
        ]
    )


def _print_scores(header: results.Header) -> None:
    from tandem_rlvr.evaluation.scores import about_programs, nearly_solo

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
    if authorship := header.get("authorship"):
        rows[0] += ["junior's share", "handoffs a chain"]
        for row, parts in zip(rows[1:], (cell(authorship, name) for name in names), strict=True):
            row += [f"{parts['junior_share']:.1%}", f"{parts['handoffs_per_chain']:.1f}"]
    if mean_reward := header.get("mean_reward"):
        rows = [
            [*row, text]
            for row, text in zip(
                rows, ["mean reward", *(f"{cell(mean_reward, name):.3f}" for name in names)], strict=True
            )
        ]
    print(f"{header['phase']}: % right, with 95% intervals")
    print_table(rows)
    for name, figures in header.get("programs", {}).items():
        print(f"  {printable(name)}: {about_programs(figures)}")
    if played := header.get("interaction"):
        counts = (f"{played[f'{name}_per_rollout']:.2f}" for name in ("turns", "calls", "malformed_calls"))
        print("  A rollout has {} turns, {} calls and {} malformed calls on average.".format(*counts))
    if played and played["cut_observations"]:
        print(f"  warning: {played['cut_observations']} observation(s) were over MAX_OBSERVATION, and were cut")
    if header.get("crosses") == "text":
        print("  Text crossed these handoffs. The junior's share and the budget are in the senior's tokens.")
    if cell(header["intervals"], "macro")[first] is None:
        print("  A benchmark with too few distinct problems has no interval.")
    for warning in nearly_solo(authorship) if authorship else ():
        print(f"  warning: {printable(warning)}")
    if header["grader_timeouts"] or header["grader_errors"]:
        print(
            f"  warning: {header['grader_timeouts']} grader timeout(s) and {header['grader_errors']} error(s) scored 0"
        )


def print_figures(header: results.Header, titles: dict[str, str]) -> None:
    """Print a table of some figures of a result of counts, by benchmark. `titles` has each one's heading by its key."""
    metrics, intervals = header["metrics"], header["intervals"]
    tables = {name: (own, intervals["by_benchmark"][name]) for name, own in metrics["by_benchmark"].items()}
    tables |= {"macro": (metrics, intervals)} if len(tables) > 1 else {}
    rows = [
        [name, *(with_interval(values[key], ends[key]) for key in titles)] for name, (values, ends) in tables.items()
    ]
    print_table([["", *titles.values()], *rows])


def _print_legibility(header: results.Header) -> None:
    values = header["by_benchmark"] | {"macro": header["macro_ce"]}
    intervals = header["intervals"]["by_benchmark"] | {"macro": header["intervals"]["macro_ce"]}
    print(
        f"legibility: nats a token, lower is better; {header['n_scored']} texts scored, {header['n_dropped']} dropped"
    )
    print_table([[name, with_interval(value, intervals[name], 1, ".3f")] for name, value in values.items()])


def _print_drift(header: results.Header) -> None:
    def shown(value: float | None, form: str) -> str:
        return with_interval(value, None, 1, form)

    print(f"drift: Jensen-Shannon divergence from the base, in nats, over {header['tokens_compared']:,} tokens a side")
    rows = [["", "figure", "noise floor"]]
    for name, divergence in header["jensen_shannon"].items():
        rows.append([name, shown(divergence["total"], ".5f"), shown(divergence["noise_floor"], ".5f")])
    if moved := header.get("most_moved"):
        rows.append(
            ["tandem - grpo, less floors", with_interval(**header["tandem_minus_grpo"], scale=1, form="+.5f"), ""]
        )
        for label, key, form in (
            (f"reversed of the {len(moved['tokens'])} most moved", "reversed_share", ".0%"),
            ("their rank correlation", "rank_correlation", ".2f"),
        ):
            rows.append([label, shown(moved[key], form), shown(moved["noise_floor"][key], form)])
    print_table(rows)
    if any(divergence["noise_floor"] is None for divergence in header["jensen_shannon"].values()):
        print("  warning: one sample a problem gives no noise floor, so all of this may be noise. Use N=2 or more.")
