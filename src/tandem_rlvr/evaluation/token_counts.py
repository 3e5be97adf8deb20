"""Drawing equal numbers of tokens from several solo results, since a smaller sample looks further from any other."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.evaluation.scores import of_the_models, problem_key
from tandem_rlvr.runs import results

DRAWS = 4
Side = tuple[str, int]  # a result, and a half of its samples


@dataclass(frozen=True)
class TokenCounts:
    token_ids: Any  # those that occur, in order
    problems: list[int]  # for each row of the results, its number among the distinct problems
    draws: list[dict[Side, list[tuple[Any, Any]]]]  # for each row, its tokens and how often each occurs
    totals: dict[str, int]  # of all the tokens in each result

    def matrices(self) -> Iterator[dict[Side, Any]]:
        """Yield, for each draw, each side's counts as a matrix of distinct problems by tokens."""
        for draw in self.draws:
            shape = (max(self.problems) + 1, len(self.token_ids))
            found = {side: np.zeros(shape, dtype=np.float32) for side in draw}
            for side, rows in draw.items():
                for problem, (tokens, counts) in zip(self.problems, rows, strict=True):
                    found[side][problem, np.searchsorted(self.token_ids, tokens)] += counts
            yield found


def equal_counts(files: dict[str, Path]) -> TokenCounts:
    """Draw the counts.

    Each draw deals a problem's samples into two halves, and cuts all halves to the shortest's length.
    """
    draws: list[dict[Side, list[Any]]] = [{} for _ in range(DRAWS)]
    numbers: dict[str, int] = {}
    problems, totals, seen = [], dict.fromkeys(files, 0), set()
    for idx, gens in enumerate(zip(*(results.read_entries(path, "gens") for path in files.values()), strict=True)):
        problems.append(numbers.setdefault(problem_key(gens[0]), len(numbers)))
        texts = {name: _texts(gen) for name, gen in zip(files, gens, strict=True)}
        totals = {name: total + sum(map(len, texts[name])) for name, total in totals.items()}
        for number, draw in enumerate(draws):
            for side, tokens in _equal_sides(texts, seed=(idx, number)).items():
                draw.setdefault(side, []).append(np.unique(tokens, return_counts=True))
                seen.update(draw[side][-1][0].tolist())
    if not all(any(len(tokens) for tokens, _ in draw["base", 0]) for draw in draws):
        raise TandemError(f"Too many texts are empty to compare {', '.join(map(str, files.values()))}.")
    return TokenCounts(np.array(sorted(seen)), problems, draws, totals)


def _texts(gen: dict[str, Any]) -> list[Any]:
    """Return the token ids of a problem's samples, without their end-of-text tokens."""
    endings = zip(of_the_models(gen, "token_ids"), gen["finish_reasons"], strict=True)
    return [np.array(ids[: len(ids) - (ending == "stop")], dtype=np.int32) for ids, ending in endings]


def _equal_sides(texts: dict[str, list[Any]], seed: tuple[int, int]) -> dict[Side, Any]:
    fewest = min(map(len, texts.values()))
    halves, size = min(2, fewest), max(1, fewest // 2)
    sides = {}
    for name, samples in texts.items():
        draws = np.random.default_rng(seed)  # the same for each, so that equal results differ by nothing
        order = draws.permutation(len(samples))
        for half in range(halves):
            tokens = np.concatenate([samples[sample] for sample in order[half * size : (half + 1) * size]])
            sides[name, half] = draws.permutation(tokens)
    least = min(map(len, sides.values()))
    return {side: tokens[:least] for side, tokens in sides.items()}
