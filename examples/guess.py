"""An environment that makes its own problems: RL_ENV=examples/guess.py:Guess bash train/tandem_grpo.sh

Three different guesses at random win 43% of the games, and bisection wins them all.
"""

import random
import re

from tandem_rlvr import Problem


class Guess:
    def reset(self, problem: Problem, seed: int) -> str:
        self.secret, self.tries_left = random.Random(seed).randint(1, 7), 3
        return "Pick a number from 1 to 7. Reply with the number only."

    def step(self, text: str) -> tuple[str, float, bool]:
        self.tries_left -= 1
        if not (found := re.search(r"\d+", text)):
            return "Reply with a number.", 0.0, not self.tries_left
        if found[0] == str(self.secret):
            return "Right.", 1.0, True
        hint = "higher" if float(found[0]) < self.secret else "lower"
        return f"No. Pick a {hint} number.", 0.0, not self.tries_left
