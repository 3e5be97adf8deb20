"""The limits of one test. Results record them, so changing one changes the judge's rule."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    cpu_seconds: float = 6
    times_the_reference: float = 4  # if that is more
    clock_times: float = 5  # the clock only backs up the limit on CPU time, for a program that waits
    memory_bytes: int = 1 << 30
    stack_bytes: int = 64 << 20
    output_bytes: int = 16 << 20
    folder_bytes: int = 64 << 20
    files: int = 256
    descriptors: int = 64
    threads: int = 256


LIMITS = Limits()
