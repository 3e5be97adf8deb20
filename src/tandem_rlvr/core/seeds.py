"""Counter-based randomness: a draw depends on its name alone, so batching and restarts cannot change it."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """Return a seed that depends on these parts alone, in any process and on any machine."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1  # vLLM takes a signed 64-bit seed


def uniform(*parts: int | str) -> float:
    return (derive_seed(*parts) >> 10) / 2**53


def rollout_seed(run_seed: int, step: int, problem_id: str, sample: int) -> int:
    return derive_seed("rollout", run_seed, step, problem_id, sample)


def turn_seed(seed: int, turn: int) -> int:
    """Return the seed of one of the assistant's turns in an environment. The first turn has the rollout's own."""
    return derive_seed("turn", seed, turn) if turn else seed


def request_seed(seed: int, position: int) -> int:
    """Return the seed of a turn's request.

    A request starts its generator afresh, so each position needs its own seed.
    """
    return derive_seed("request", seed, position)
