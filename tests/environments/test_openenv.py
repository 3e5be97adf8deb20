"""The client, against the real package's server with one of TextArena's games."""

import asyncio
import re
import threading

import psutil
import pytest

from tandem_rlvr import TandemError
from tandem_rlvr.core.errors import EnvironmentFault
from tandem_rlvr.data.sets import from_environment
from tandem_rlvr.tasks.environments.environment import load_environment
from tandem_rlvr.tasks.environments.launch_check import checked
from tandem_rlvr.tasks.environments.session import session_for
from tests.support.games import GAME, Player, play, playing
from tests.support.openenv import SERVER, Served

pytestmark = pytest.mark.stack
PROBLEMS = from_environment.problems("train")


def bisect(number, chat):
    hints = re.findall(r"target number is (\w+)", chat)
    return f"[{4 + sum((1 if hint == 'higher' else -1) * (2 >> at) for at, hint in enumerate(hints))}]"


def changed(tmp_path, *pairs):
    text = SERVER.read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    (script := tmp_path / "server.py").write_text(text)
    return script


@pytest.fixture(scope="module")
def small(openenv_python):
    with Served(openenv_python, sessions=3) as served:
        yield served


def test_128_games_take_turns_on_three_sessions_and_leave_none_open(small, smol, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")  # which a server on loopback must not go through
    monkeypatch.delenv("no_proxy", raising=False)

    async def groups():
        environment = load_environment(small.url, timeout=5)
        return await asyncio.gather(*(playing(environment, Player(smol, bisect), seed=seed, n=8) for seed in range(16)))

    played = asyncio.run(groups())
    assert [each.grade.reward for group in played for each in group] == [1] * 128
    assert all(len({each.text for each in group}) == 1 for group in played)
    assert len({group[0].text for group in played}) > 3 and "Guess The Number" in played[0][0].interaction.opening
    assert not [each for each in psutil.Process().net_connections() if each.raddr and each.raddr.port == small.port]


def test_a_server_that_others_have_filled_is_waited_for_within_a_bound(small, smol):
    async def beside_others(timeout, seconds_held):
        import websockets

        others = [await websockets.connect(f"{small.url}/ws", proxy=None) for _ in range(3)]
        for each in others:
            await each.send('{"type": "reset", "data": {}}')
            await each.recv()
        game = asyncio.create_task(playing(load_environment(small.url, timeout=timeout), Player(smol, bisect)))
        await asyncio.wait([game], timeout=seconds_held)
        for each in others:
            await each.close()
        return await game

    assert asyncio.run(beside_others(30, 1))[0].grade.correct
    with pytest.raises(TandemError, match=r"is full, after \d+ seconds of waiting"):
        asyncio.run(beside_others(1, 30))


def test_a_server_that_dies_is_waited_for_and_the_game_is_replayed(openenv_python, small, smol):
    served = Served(openenv_python)

    async def game(between, timeout):
        async with session_for(load_environment(served.url, timeout=timeout), GAME, 5) as session:
            first = await session.step("[1]")
            between()
            return first, await session.step("[7]"), await session.step("[7]")

    def restart():
        served.__exit__()
        threading.Thread(target=served.__enter__).start()

    with served:
        undisturbed = asyncio.run(game(lambda: None, 60))
        assert asyncio.run(game(restart, 60)) == undisturbed and "already guessed" in undisturbed[2].observation
        # A server is known by its answers, so a run may go on with one at another address.
        assert len({checked(load_environment(each.url), PROBLEMS, smol, 500).sha256 for each in (served, small)}) == 1
        with pytest.raises(TandemError, match=r"cannot be reached.*the same command resumes") as raised:
            asyncio.run(game(served.__exit__, 1))
        assert not isinstance(raised.value, EnvironmentFault)


def test_a_server_that_drops_the_seed_is_refused(openenv_python, smol, tmp_path):
    script = changed(tmp_path, ("seed=seed", "seed=None"))
    with Served(openenv_python, script=script) as served, pytest.raises(TandemError, match="ignores its seed"):
        checked(load_environment(served.url), PROBLEMS, smol, 500)


def test_a_subclass_speaks_to_a_server_without_a_lone_text_field(openenv_python, smol, tmp_path):
    script = changed(
        tmp_path,
        ("class Move(Action):\n    text: str", "class Move(Action):\n    number: int"),
        ("class Told(Observation):\n", "class Told(Observation):\n    mood: str = 'calm'\n"),
        (
            "number = re.search",
            "import time; time.sleep(3 * (action.number == 8)); 1 / (action.number - 9); number = re.search",
        ),
        ("action.text", "str(action.number)"),
    )
    with Served(openenv_python, script=script) as served:
        with pytest.raises(TandemError, match=r"has the fields .*mood, text, and no lone one for text. Subclass"):
            checked(load_environment(served.url), PROBLEMS, smol, 500)
        (tmp_path / "client.py").write_text(
            f"from tandem_rlvr import OpenEnv\nclass Client(OpenEnv):\n    url = {served.url!r}\n"
            "    def action(self, text): return {'number': text.strip('[]')}\n"
            "    def observation(self, fields): return fields['text']\n"
        )
        client = load_environment(f"{tmp_path}/client.py:Client", timeout=2)
        (response,) = play(client, smol, lambda number, chat: bisect(number, chat) if number else "four")
        assert response.grade.correct and response.interaction.actions[0].malformed and "valid integer" in response.text
        with pytest.raises(EnvironmentFault, match="failed, with EXECUTION_ERROR: division by zero"):
            play(client, smol, ["9"])
        with pytest.raises(EnvironmentFault, match="did not answer a step within RL_ENV_TIMEOUT=2 seconds"):
            play(client, smol, ["8"])
