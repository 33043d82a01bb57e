"""Noughts and crosses against a fixed opponent."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mcrs.core.arguments import choice, flag, floats, shown
from mcrs.core.labels import find
from mcrs.environments.mdp import MDP
from mcrs.envs._rules import Outcome, from_rules, reachable_states

LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)
EMPTY = "." * 9


def noughts_and_crosses(opponent: str | Callable[[str], object] = "random", *, first: bool = True) -> MDP:
    """Noughts and crosses, as X, against a fixed opponent.

    A state is the board as nine characters, row by row, such as "X...O....". An action is a square, 0 to 8; only
    free ones are allowed. A win gives 1, a draw 0 and a loss −1.

    Parameters
    ----------
    opponent : {"random", "perfect"} or callable
        Any free square alike; any of its best moves alike; or a function of the board that gives a square, nine
        probabilities, or a dict of them by square.
    first : bool
        Whether the player moves first.

    Returns
    -------
    MDP
    """
    rule = opponent if callable(opponent) else OPPONENTS[choice("opponent", opponent, OPPONENTS)]

    @functools.cache
    def replies(board: str) -> list[Outcome[str]]:
        if (result := _result(board)) is not None:
            return [(1, None, result)]
        boards = [(chance, _mark(board, square, "O")) for square, chance in _as_chances(rule(board), board).items()]
        return [(chance, after if _result(after) is None else None, _result(after) or 0) for chance, after in boards]

    def outcomes(board: str, square: int) -> list[Outcome[str]]:
        return replies(_mark(board, square, "X")) if board[square] == "." else []

    start = {EMPTY: 1.0} if flag("first", first) else {board: chance for chance, board, _ in replies(EMPTY) if board}
    boards = reachable_states(start, range(9), outcomes)
    return from_rules(boards, range(9), start, outcomes)


def _mark(board: str, square: int, mark: str) -> str:
    return board[:square] + mark + board[square + 1 :]


def _free(board: str) -> list[int]:
    return [square for square in range(9) if board[square] == "."]


@functools.cache
def _result(board: str) -> int | None:
    """For X, once the game is over."""
    for a, b, c in LINES:
        if board[a] == board[b] == board[c] != ".":
            return 1 if board[a] == "X" else -1
    return None if "." in board else 0


@functools.cache
def _minimax(board: str, mover: str) -> int:
    if (result := _result(board)) is not None:
        return result
    best, other = (max, "O") if mover == "X" else (min, "X")
    return best(_minimax(_mark(board, square, mover), other) for square in _free(board))


def _random(board: str) -> dict[int, float]:
    return dict.fromkeys(_free(board), 1 / board.count("."))


def _perfect(board: str) -> dict[int, float]:
    best = [square for square in _free(board) if _minimax(_mark(board, square, "O"), "X") == _minimax(board, "O")]
    return dict.fromkeys(best, 1 / len(best))


OPPONENTS = {"random": _random, "perfect": _perfect}


def _as_chances(answer: object, board: str) -> dict[int, float]:
    if isinstance(answer, (list, tuple, np.ndarray)):
        answer = dict(enumerate(floats("the opponent's probabilities", answer, (9,)).tolist()))
    given: Mapping[Any, float] = answer if isinstance(answer, Mapping) else {answer: 1}
    chances = {square: chance for square, chance in given.items() if chance != 0}
    if not all(find(range(9), square) in _free(board) for square in chances) or not chances:
        raise ValueError(f"on the board {board!r} the opponent must choose among the free squares, not {shown(answer)}")
    return {int(square): chance for square, chance in chances.items()}
