"""Frozen records that can have subclasses and cached properties."""

from annotationlib import Format, get_annotations
from typing import ClassVar, Self, dataclass_transform, get_origin


@dataclass_transform(eq_default=False)
class Record:
    """Like a frozen dataclass, which would take a millisecond to define, and several times as long to copy."""

    _fields: ClassVar[tuple[str, ...]] = ()
    _names: ClassVar[frozenset[str]]

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        annotations = get_annotations(cls, format=Format.FORWARDREF)
        own = (name for name, it in annotations.items() if get_origin(it) is not ClassVar)
        cls._fields = (*cls._fields, *own)
        cls._names = frozenset(cls._fields)

    def __init__(self, *values: object, **named: object) -> None:
        for place, value in enumerate(values):
            named[self._fields[place]] = value
        self.__dict__.update(named)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def _replace(self, **changes: object) -> Self:
        """What has been cached stays behind."""
        assert self._names.issuperset(changes), changes  # mypy checks only the constructor's
        twin, fields = object.__new__(type(self)), self.__dict__ | changes
        for cached in fields.keys() - self._names:
            del fields[cached]
        twin.__dict__.update(fields)
        return twin


class SetOnce:
    """For a public class that shows copies of what its inner object holds: changing one would change no result."""

    _shown: tuple[str, ...] = "states", "actions", "allowed"

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._shown and name in self.__dict__:
            raise AttributeError(f"the {name} of {type(self).__name__} cannot be changed: make a new one")
        object.__setattr__(self, name, value)
