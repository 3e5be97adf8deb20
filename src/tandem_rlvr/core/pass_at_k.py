from math import comb


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """Return the chance that k of the samples, drawn without replacement, include a correct one (Chen et al. 2021)."""
    return 1 - comb(samples - correct, k) / comb(samples, k)


def powers_of_two(samples: int) -> list[int]:
    """Return the values of k for which pass@k is reported: 1, 2, 4, ... up to the number of samples."""
    return [2**power for power in range(samples.bit_length())]
