"""Checks that a simulator will play on other threads and workers as it does here."""

import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

from mcrs._native import is_plain
from mcrs.core.draws import Random
from mcrs.core.labels import plain
from mcrs.environments import parameters
from mcrs.environments.actions import Plain
from mcrs.environments.functions import Derived, Functions, functions_of

MIN_STEPS = 8
USUAL_STEPS, USUAL_SECONDS = 200, 0.02  # after either, the play stops where its episode ends
MAX_STEPS, MAX_SECONDS = 5000, 0.25
DIFFERS_ON_A_WORKER = (
    "the simulator plays differently on a worker than here. A worker that imports its module afresh does not see "
    "what has been changed since: bind such parameters with functools.partial, or set them where the module is imported"
)


def check_parameters(functions: Functions | Derived, digest: int) -> None:
    if parameters.digest(functions_of(functions)) != digest:
        raise ValueError(DIFFERS_ON_A_WORKER)


class Step(NamedTuple):
    outcome: str
    is_last: bool


FAULT = Step("a fault", True)


class Replay(NamedTuple):
    """A little random play, which goes the same way each time if all the state is in `state`."""

    functions: Plain
    time_limit: int | None

    def play(self, seed: int) -> Iterator[Step]:
        """What each step gives. A fault ends the play: if the policy ever meets it, the engine reports it."""
        try:
            yield from self._steps(seed)
        except Exception:
            yield FAULT

    def _steps(self, seed: int) -> Iterator[Step]:
        own, rng, choices = self.functions, Random(seed), Random(seed + 2)
        while True:
            state = own.reset(rng)
            for length in itertools.count(1):
                label = plain(own.label_of(state))
                shown = label if is_plain(label) else ""  # others may print an address
                answer = own.step(state, own.actions[choices.choice(own.legal_in(state))], rng)
                is_last = any(answer[2:]) or length == self.time_limit
                yield Step(f"{shown} {float(answer[1]):.9g} {bool(answer[2])}", is_last)
                if is_last:
                    break
                state = answer[0]

    def _whole_episodes(self) -> list[Step]:
        """State that is kept elsewhere may show only at an episode's end."""
        steps, started = [], time.monotonic()
        for step in self.play(0):
            steps.append(step)
            most, seconds = (USUAL_STEPS, USUAL_SECONDS) if step.is_last else (MAX_STEPS, MAX_SECONDS)
            if len(steps) >= (most if time.monotonic() - started < seconds else MIN_STEPS):
                break
        return steps

    def checked(self, *, interleaved: bool) -> list[Step]:
        first = self._whole_episodes()
        other = self.play(1) if interleaved else iter(())
        for expected, step in zip(first, self.play(0), strict=False):
            next(other, None)
            if step != expected:
                raise ValueError(
                    "the simulator did not play the same way twice from one seed, so threads or workers would "
                    "repeat or mix up its episodes. Keep all its state in `state`, and draw all randomness from rng"
                )
        return [step for step in first if step != FAULT]

    def check_elsewhere(self, expected: list[Step]) -> None:
        """A fault that only a worker meets is raised as it is."""
        if any(first != step for first, step in zip(expected, self._steps(0), strict=False)):
            raise ValueError(DIFFERS_ON_A_WORKER)
