"""Checks the states that might not do as labels, since they are objects that can change."""

import enum
from collections.abc import Hashable

ADVICE = "Have step make a new state, such as a tuple or a frozen dataclass, or give the simulator an observe="


class Watch:
    """Is shown labels when they are first met, and looks at them again once they have been played from."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, Hashable], Hashable] = {}

    def add(self, label: Hashable) -> None:
        contents = _contents(label)
        if (other := self._seen.setdefault((hash(contents), contents), label)) is not label and _by_identity(label):
            raise ValueError(
                f"the states {label!r} and {other!r} hold the same but are not equal, so each visit would be to a new "
                f"state. {ADVICE}"
            )

    def check(self) -> None:
        for (digest, _), label in self._seen.items():
            if hash(_contents(label)) != digest:
                raise ValueError(f"the state {label!r} has been changed in place, so it cannot be a label. {ADVICE}")


def _by_identity(label: object) -> bool:
    if isinstance(label, (tuple, frozenset)):
        return any(map(_by_identity, label))
    is_own_kind = isinstance(label, (enum.Enum, type)) or label is None or label.__getstate__() is None
    return label != label or (type(label).__eq__ is object.__eq__ and not is_own_kind)


def _contents(label: Hashable) -> Hashable:
    """The label, with what it holds in place of any object that is equal only to itself."""
    if not _by_identity(label):
        return label
    if isinstance(label, (tuple, frozenset)):
        return tuple(map(_contents, label))
    return type(label), repr(label.__getstate__())
