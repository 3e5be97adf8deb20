"""How the terminal, the report and `regrade` read refine.json."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import or_
from pathlib import Path
from typing import Any

from tandem_rlvr.evaluation.counts import Counts, Entry, Figure, ResultReader
from tandem_rlvr.evaluation.grader_failures import require_few_failures
from tandem_rlvr.evaluation.printing import print_figures, with_interval
from tandem_rlvr.evaluation.sampled import problem_in
from tandem_rlvr.recipes.refining import figures
from tandem_rlvr.recipes.refining.chains import FROM_GRADER, graded
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.runs.results import Header, read_entries

TITLES = {
    "first_accuracy": "first accuracy",
    "final_accuracy": "final accuracy",
    "verifier_accuracy": "first verdict right",
    "verifier_recall": "right answers accepted",
    "verifier_recall_on_wrong": "wrong answers caught",
    "leak_rate": "feedback that gives the answer away",
}
HEADLINES = ("first_accuracy", "final_accuracy", "verifier_accuracy")
# Each curve over the rounds: its title, its key in `by_round`, and whether lower is better.
CURVES = (("accuracy", "pass@1", False), ("accepted", "accepted", None), ("precision", "precision", False))
SHOWN_OF_A_ROUND = ("text", "correct", "status", "verification", "verdict", "accepted")


class ChainsReader(ResultReader):
    has_answers = True
    paired_settings = ("protocol", "rounds", "prompts")

    def counts(self, header: Header, gen: Entry) -> Counts:
        return figures.counts_of(gen, header["rounds"])

    def figures(self, header: Header) -> Iterator[Figure]:
        for key, title in TITLES.items():
            yield Figure(title, figures.RATIOS[key], is_headline=key in HEADLINES, lower_is_better=key == "leak_rate")
        for number in range(header["rounds"]):
            for curve, key, direction in CURVES:
                counts = figures.at_round(number)[key]
                yield Figure(f"{curve} at round {number}", counts, lower_is_better=direction, by_round=(curve, number))

    def samples(self, gen: Entry) -> Iterator[dict[str, Any]]:
        about = {name: gen[name] for name in ("benchmark", "set", "idx", "gold")}
        for sample, chain in enumerate(gen["chains"]):
            for number, each in enumerate(chain):
                own = {key: value for key, value in each.items() if key != "token_ids"}
                yield about | {"sample_idx": sample, "round": number} | own

    def transcripts(self, gen: Entry) -> Iterator[dict[str, Any]]:
        for chain in gen["chains"]:
            yield {
                **{key: chain[-1][key] for key in ("correct", "status")},
                "ending": "room" if chain[-1]["out_of_room"] else chain[-1]["finish_reason"],
                "chain": [{key: each[key] for key in SHOWN_OF_A_ROUND} for each in chain],
            }

    def print(self, header: Header) -> None:
        metrics = header["metrics"]
        print(f"refine, by {header['protocol']}'s protocol: %, with 95% intervals")
        shown = {key: title for key, title in TITLES.items() if key != "verifier_recall"}
        print_figures(header, shown | {"leak_rate": "answer given away"})
        for key in ("pass@1", "accepted", "precision"):
            print(f"  {key} by round: {'  '.join(with_interval(each[key], None) for each in metrics['by_round'])}")
        spent = (f"{metrics[f'{who}_tokens']:,.0f} by the {who}" for who in ("generator", "verifier"))
        print(f"  tokens in a chain: {', '.join(spent)}")

    def warnings(self, header: Header) -> Iterator[str]:
        return figures.warnings(header)

    def facts(self, header: Header, name: str, problems: Sequence[Counts]) -> dict[str, list[str]]:
        settings, sizes = header["settings"], Counter(each.benchmark for each in problems)
        who = "the model itself" if settings["verifier"] == settings["model"] else f"for {name}, {header['verifier']}"
        limits = [f"{header['rounds']} round(s)"]
        limits += ["best-of-N"] if settings.get("best_of_n") else []
        limits += [f"{settings['token_budget']} tokens"] if settings.get("token_budget") else []
        return {
            "Verifiers": [f"{who}: {header['protocol']}'s protocol, {', '.join(limits)}"],
            "Problems x samples": [f"{each}: {size:,} x {header['n']} chains" for each, size in sizes.items()],
        }

    def conditions(self, header: Header, run: RunFolder | None) -> Hashable:
        settings = header["settings"]
        verifier = settings["verifier"] != settings["model"] and header["verifier"]
        if verifier and settings["verifier"] and run and run == RunFolder.that_saved(Path(verifier)):
            verifier = "the run's own save"  # which differs from seed to seed, as it should
        return verifier, settings.get("best_of_n"), settings.get("token_budget")

    def regraded(self, path: Path, header: Header, reward: Reward) -> Iterable[dict[str, Any]]:
        changes, problems = [], []
        with asyncio.Runner() as runner:
            for gen in read_entries(path, "gens"):
                chains = (runner.run(graded(chain, problem_in(gen), reward)) for chain in gen["chains"])
                changes.append([[{key: each[key] for key in FROM_GRADER} for each in chain] for chain in chains])
                problems.append(self.counts(header, _with_grades(gen, changes[-1])))
        header |= figures.summary(problems, header["rounds"])
        require_few_failures(header)
        return map(_with_grades, read_entries(path, "gens"), changes)


def _with_grades(gen: dict[str, Any], grades: list[list[dict[str, Any]]]) -> dict[str, Any]:
    return gen | {"chains": [list(map(or_, *pair)) for pair in zip(gen["chains"], grades, strict=True)]}
