"""Loops that a user might write around their own `reset` and `step`: first-visit V, and ε-greedy control."""

import math
import random
from bisect import bisect
from functools import partial

import numpy as np
from numba import njit, types, uint64
from numba.core import cgutils
from numba.extending import intrinsic, models, overload_method, register_model
from numba.typed import Dict

from .loops import SEED, _below, _next, choice_table, inline

inlined = njit(forceinline=True)
method = partial(overload_method, jit_options={"forceinline": True})
EPSILON, LONGEST = 0.1, 1 << 20


class Inline(types.Type):
    """The yardstick's generator, on the stack, from where the compiler takes it into registers."""


class Numpy(types.Type):
    """Draws from `np.random`."""


@register_model(Inline)
@register_model(Numpy)
class _Words(models.PrimitiveModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, cgutils.intp_t.as_pointer())


def _generator(kind):
    return intrinsic(lambda _: (kind(), lambda _, builder, *__: cgutils.alloca_once(builder, cgutils.intp_t, 4)))


new_inline, new_numpy = _generator(Inline("inline")), _generator(Numpy("numpy"))
_words = intrinsic(lambda _, rng: (types.CPointer(uint64)(rng), lambda _, __, ___, arguments: arguments[0]))


@inlined
def _word(rng):
    own = _words(rng)
    word, (own[0], own[1], own[2], own[3]) = _next((own[0], own[1], own[2], own[3]))
    return word


def _poisson(rng, mean):
    """By inversion. With a constant mean, the compiler works out the exponential."""
    left, count, probability = rng.random(), 0, math.exp(-mean)
    while left >= probability and count < 100:
        left, count = left - probability, count + 1
        probability *= mean / count
    return count


method(Inline, "random")(lambda rng: lambda rng: np.int64(_word(rng) >> uint64(11)) * 2.0**-53)
method(Inline, "integers")(lambda rng, n: lambda rng, n: np.int64(_below(_word(rng), n)))
method(Inline, "poisson")(lambda rng, mean: _poisson)
method(Numpy, "random")(lambda rng: lambda rng: np.random.random())  # noqa: NPY002
method(Numpy, "integers")(lambda rng, n: lambda rng, n: np.random.randint(0, n))  # noqa: NPY002
method(Numpy, "poisson")(lambda rng, mean: lambda rng, mean: np.random.poisson(mean))  # noqa: NPY002


@inline
def _by_alias(rng, state, table):
    word, first = _word(rng), uint64(table[0][state])
    slot = first + _below(word, uint64(table[0][state + uint64(1)]) - first)
    return np.int64(table[2][slot, uint64((word & uint64(0xFFFFFFFF)) > uint64(table[1][slot]))])


@inline
def _by_search(rng, state, cumulative):
    fraction, action = rng.random(), 0
    while fraction >= cumulative[state, action]:
        action += 1
    return action


def numba_loop(problem, kind):
    """ "tuned" has the inline generator and alias tables. "ordinary" has `np.random`. "dict" is as tuned, but numbers
    the states with a typed dict, in one look-up a step. It is told how many there can be."""
    reset, step, index = map(inlined, (problem.reset, problem.step, problem.index))
    n_states, n_actions, learns = problem.n_states, problem.n_actions, problem.policy is None
    new, has_dict = new_numpy if kind == "ordinary" else new_inline, kind == "dict"
    rows = problem.rows()
    draw, table = (_by_search, rows.cumsum(axis=1) + 1e-12) if kind == "ordinary" else (_by_alias, choice_table(rows))

    @njit
    def run(episodes, table):
        rng = new()
        for place in range(4):
            _words(rng)[place] = SEED[place]
        cells = n_states * n_actions if learns else n_states
        moments, stamp, greedy = np.zeros((cells, 3)), np.full(cells, -1), np.zeros(n_states, np.int64)
        visited, rewards, first = np.empty(LONGEST, np.uint32), np.empty(LONGEST), np.empty(LONGEST)
        numbers, steps = Dict(), 0
        numbers[reset(rng)] = index(reset(rng))
        for episode in range(episodes):
            state, length, is_over = reset(rng), uint64(0), False
            while not is_over:
                if has_dict:
                    number = numbers.get(state, -1) + 0  # which makes it no optional
                    if number < 0:
                        number = numbers[state] = index(state)
                else:
                    number = index(state)
                row = cell = uint64(number)
                if learns:
                    action = rng.integers(n_actions) if rng.random() < EPSILON else greedy[row]
                    cell = row * uint64(n_actions) + uint64(action)
                else:
                    action = draw(rng, row, table)
                state, reward, is_over = step(state, action, rng)
                visited[length], rewards[length], first[length] = cell, reward, stamp[cell] != episode
                stamp[cell] = episode
                length += uint64(1)
            total, steps = 0.0, steps + np.int64(length)
            for back in range(np.int64(length) - 1, -1, -1):
                t = uint64(back)
                total, cell = total + rewards[t], uint64(visited[t])
                if not learns:
                    moments[cell, 0] += first[t]
                    moments[cell, 1] += first[t] * total
                    moments[cell, 2] += first[t] * total * total
                elif first[t]:
                    moments[cell, 0] += 1
                    moments[cell, 1] += (total - moments[cell, 1]) / moments[cell, 0]
                    row, best = cell // uint64(n_actions), 0
                    for action in range(1, n_actions):
                        if (
                            moments[row * uint64(n_actions) + uint64(action), 1]
                            > moments[row * uint64(n_actions) + uint64(best), 1]
                        ):
                            best = action
                    greedy[row] = best
        return steps, moments

    return lambda episodes: run(episodes, table)[0]


class Standard:
    """The standard library's quickest draws."""

    random = staticmethod(random.random)

    @staticmethod
    def integers(n):
        return int(random.random() * n)

    poisson = staticmethod(np.random.default_rng(0).poisson)


def python_loop(problem, episodes):
    """One look-up in a dict a step. Gives the steps."""
    reset, step, n_actions, rng = problem.reset, problem.step, problem.n_actions, Standard
    table, steps, learns, fraction = {}, 0, problem.policy is None, random.random
    for episode in range(episodes):
        state, is_over, played = reset(rng), False, []
        while not is_over:
            if (row := table.get(state)) is None:
                if learns:
                    row = table[state] = [0.0] * n_actions, [0] * n_actions, [-1] * n_actions
                else:
                    row = table[state] = [np.cumsum(problem.policy(state))[:-1].tolist(), -1, 0, 0.0, 0.0]
            if learns:
                action = int(fraction() * n_actions) if fraction() < EPSILON else row[0].index(max(row[0]))
                is_first, row[2][action] = row[2][action] != episode, episode
            else:
                action = bisect(row[0], fraction())
                is_first, row[1] = row[1] != episode, episode
            state, reward, is_over = step(state, action, rng)
            played.append((row, action, reward, is_first))
        total, steps = 0.0, steps + len(played)
        for row, action, reward, is_first in reversed(played):
            total += reward
            if is_first and learns:
                row[1][action] += 1
                row[0][action] += (total - row[0][action]) / row[1][action]
            elif is_first:
                row[2] += 1
                row[3] += total
                row[4] += total * total
    return steps
