"""Checks that a simulator will play on other threads and workers as it does here."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mcrs.arguments import Flags
from mcrs.sources import parameters
from mcrs.sources.functions import Derived, Functions, functions_of

REPLAY_STEPS, REPLAY_SECONDS = 200, 0.02
ELSEWHERE = (
    "the simulator plays differently on a worker than here. A worker that imports its module afresh does not see "
    "what has been changed since: bind such parameters with functools.partial, or set them where the module is imported"
)


def check_parameters(functions: Functions | Derived, digest: int) -> None:
    if parameters.digest(functions_of(functions)) != digest:
        raise ValueError(ELSEWHERE)


class Replay(NamedTuple):
    """A little random play, which goes the same way each time if all the state is in `state`."""

    functions: Functions | Derived
    allowed: Flags

    def play(self, seed: int) -> Iterator[str]:
        """What each step gives. A fault ends the play: if the policy ever meets it, the engine reports it."""
        try:
            yield from self._steps(seed)
        except Exception as error:
            yield type(error).__name__

    def _steps(self, seed: int) -> Iterator[str]:
        rng, choices, (reset, step, observe, _) = *np.random.default_rng(seed).spawn(2), functions_of(self.functions)
        draws = Draws(rng)
        while True:
            state = reset(draws)
            for _ in range(REPLAY_STEPS // 4):
                index = state if observe is None else observe(state)
                answer = step(state, int(choices.choice(np.flatnonzero(self.allowed[int(index)]))), draws)
                yield f"{index} {float(answer[1]):.9g} {bool(answer[2])}"
                if any(answer[2:]):
                    break
                state = answer[0]

    def checked(self, *, interleaved: bool) -> list[str]:
        first, deadline = [], time.monotonic() + REPLAY_SECONDS
        for _, step in zip(range(REPLAY_STEPS), self.play(0), strict=False):
            first.append(step)
            if time.monotonic() > deadline and len(first) >= 8:
                break
        other = self.play(1) if interleaved else iter(())
        for expected, step in zip(first, self.play(0), strict=False):
            next(other, None)
            if step != expected:
                raise ValueError(
                    "the simulator did not play the same way twice from one seed, so threads or workers would "
                    "repeat or mix up its episodes. Keep all its state in `state`, and draw all randomness from rng"
                )
        return first

    def check_elsewhere(self, expected: list[str]) -> None:
        if any(first != step for first, step in zip(expected, self.play(0), strict=False)):
            raise ValueError(ELSEWHERE)


class Draws(NamedTuple):
    """An `rng` like the engine's."""

    generator: np.random.Generator

    def random(self) -> float:
        return self.generator.random()

    def integers(self, n: int) -> int:
        return int(self.generator.integers(n))

    def normal(self) -> float:
        return self.generator.normal()
