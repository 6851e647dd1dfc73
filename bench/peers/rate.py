"""Times a peer's inner loop."""

import time
from collections.abc import Callable
from dataclasses import dataclass

SECONDS = 1.5


@dataclass
class Loop:
    """`advance` does some work, and returns how many units of it."""

    peer: str
    advance: Callable[[], int]
    compile_seconds: float

    def rate(self, seconds: float = SECONDS) -> float:
        done, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            done += self.advance()
        return done / (time.perf_counter() - start)
