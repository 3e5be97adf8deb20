"""TextArena's guessing game on an OpenEnv server. It runs in a virtual environment of its own:

uv venv openenv && uv pip install --python openenv openenv==0.10.0 textarena==0.7.4
openenv/bin/python examples/textarena_server.py --port 8000
RL_ENV=ws://127.0.0.1:8000 bash train/tandem_grpo.sh
"""

import argparse
import re
from threading import Lock
from typing import Any

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from textarena.envs.GuessTheNumber.env import GuessTheNumberEnv

SEEDING = Lock()  # TextArena seeds Python's one global generator, which all sessions share.


class Move(Action):
    text: str


class Told(Observation):
    text: str


class GuessTheNumber(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed: int | None = None, **others: Any) -> Told:
        self.game = GuessTheNumberEnv(min_number=1, max_number=7, max_turns=3)
        with SEEDING:
            self.game.reset(num_players=1, seed=seed)
        return Told(text=self.news())

    def step(self, action: Move, **others: Any) -> Told:
        number = re.search(r"\d{1,9}", action.text)  # Small models seldom write the brackets that the game asks for.
        done, _ = self.game.step(f"[{number[0]}]" if number else action.text)
        return Told(text=self.news(), done=done, reward=self.game.state.rewards[0] if done else None)

    def news(self) -> str:
        _, messages = self.game.get_observation()
        return "\n".join(text for sender, text, _ in messages if sender != 0)

    @property
    def state(self) -> State:
        return State()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--sessions", type=int, default=128, help="the most games at once")
    arguments = parser.parse_args()
    app = create_fastapi_app(GuessTheNumber, Move, Told, max_concurrent_envs=arguments.sessions)
    uvicorn.run(app, host="127.0.0.1", port=arguments.port, log_level="warning")
