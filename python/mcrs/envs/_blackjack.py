"""Blackjack from an infinite deck, as in example 5.1 of Sutton and Barto."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mcrs.core.arguments import flag
from mcrs.core.layout import Layout
from mcrs.environments.environment import laid_out
from mcrs.environments.mdp import MDP
from mcrs.envs._rules import Outcome, from_rules

CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
BUST = 0


class Hand(NamedTuple):
    player: int
    dealer: int
    """The card that the dealer shows, with the ace as 1."""
    usable_ace: bool


class Natural(Hand):
    """A dealt 21. It has the fields of a 21 that was drawn to, but is another state."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Natural) and self.dealer == other.dealer

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(("natural", self.dealer))


def blackjack(natural: bool = False) -> MDP:
    """Blackjack from an infinite deck, as in example 5.1 of Sutton and Barto.

    The 200 states are named tuples `(player, dealer, usable_ace)`, with the dealer's ace as 1, and the actions are
    "stick" and "hit". The dealer stands on all 17s, and below 12 the player always draws. A win gives 1, a draw 0
    and a loss −1.

    Parameters
    ----------
    natural : bool
        Whether a dealt 21 wins unless the dealer has one too, as in Gymnasium's Blackjack-v1. That adds ten states.

    Returns
    -------
    MDP
    """
    hands = [Hand(*fields) for fields in itertools.product(range(12, 22), CARDS, (False, True))]
    naturals = [Natural(21, dealer, True) for dealer in CARDS] if flag("natural", natural) else []
    start = defaultdict[Hand, float](float)
    for dealer, first, second in itertools.product(CARDS, repeat=3):
        for (total, usable), chance in _draws_to(12, *_add(*_add(0, False, first), second)).items():
            kind = Natural if natural and {first, second} == {1, 10} else Hand
            start[kind(total, dealer, usable)] += CARDS[dealer] * CARDS[first] * CARDS[second] * chance
    mdp = from_rules(hands + naturals, ("stick", "hit"), start, _outcomes)
    return laid_out(mdp, _layout(hands, len(naturals)))


def _add(total: int, usable: bool, card: int) -> tuple[int, bool]:
    hard = total - 10 * usable + card
    usable = (usable or card == 1) and hard <= 11
    return (hard + 10 * usable if hard <= 21 else BUST), usable


@functools.cache
def _draws_to(least: int, total: int, usable: bool) -> dict[tuple[int, bool], float]:
    """Where a hand stands once it has drawn to `least` or more."""
    if total >= least or total == BUST:
        return {(total, usable): 1.0}
    finals = defaultdict[tuple[int, bool], float](float)
    for card, chance in CARDS.items():
        for final, onward in _draws_to(least, *_add(total, usable, card)).items():
            finals[final] += chance * onward
    return finals


def _outcomes(hand: Hand, action: str) -> Iterator[Outcome[Hand]]:
    if action == "hit":
        for card, chance in CARDS.items():
            total, usable = _add(hand.player, hand.usable_ace, card)
            yield (chance, None, -1) if total == BUST else (chance, Hand(total, hand.dealer, usable), 0)
    elif isinstance(hand, Natural):
        for card, chance in CARDS.items():
            yield chance, None, 0 if {hand.dealer, card} == {1, 10} else 1
    else:
        for (total, _), chance in _draws_to(17, *_add(0, False, hand.dealer)).items():
            yield chance, None, (hand.player > total) - (hand.player < total)


def _layout(hands: list[Hand], n_naturals: int) -> Layout:
    """Hard hands on the left and hands with a usable ace on the right, with a gap between."""
    player, dealer, usable = np.array(hands).T
    row, column = (np.concatenate([it, np.full(n_naturals, -1)]) for it in (21 - player, dealer - 1 + 11 * usable))
    cards = ("A", *map(str, range(2, 11)))
    title = "dealer shows (left: no usable ace; right: usable ace)"
    totals = tuple(map(str, range(21, 11, -1)))
    return Layout(row, column, totals, (*cards, "", *cards), ("S", "H"), "player's sum", title)
