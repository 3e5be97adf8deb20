"""The miniature's sums as an environment. Each change is looked up by ending a turn."""

from tandem_rlvr import Problem


class Lookups:
    def reset(self, problem: Problem, seed: int) -> None:
        self.box = rf"\boxed{{{problem.answer}}}"
        self.waiting = [*(f" {change:+}" for change in problem.columns["changes"]), " ok"]

    def step(self, text: str) -> tuple[str, float, bool]:
        if self.waiting:
            return self.waiting.pop(0), 0.0, False
        return "", float(text.strip() == self.box), True
