"""`help()` is enough: every public name has a docstring, with each parameter and each field."""

import dataclasses
import inspect
import re
import typing

import mcrs
import pytest

MADE_BY_MCRS = "MDP", "Episodes", "Values", "Interrupted"  # users do not call these classes


def public_objects():
    for module in (mcrs, mcrs.control, mcrs.envs, mcrs.exact):
        for name in module.__all__:
            if callable(found := getattr(module, name)):
                yield f"{module.__name__}.{name}", found
            if inspect.isclass(found):
                ours = {
                    it: vars(base)[it] for base in found.__mro__[::-1] if "mcrs" in base.__module__ for it in vars(base)
                }
                for member in ours:
                    if (
                        member[0] != "_"
                        and hasattr(ours[member], "__get__")
                        and member not in getattr(found, "_fields", ())
                    ):
                        yield f"{name}.{member}", getattr(found, member)


PUBLIC = dict(public_objects())


def described(text, section):
    found = re.search(rf"^{section}\n-+\n(.*?)(?=^\w+\n-+\n|\Z)", text, re.DOTALL | re.MULTILINE)
    return re.findall(r"^\**(\w+)(?: : .*)?\n {4}\S", found[1], re.MULTILINE) if found else []


@pytest.mark.parametrize("name", PUBLIC)
def test_it_describes_each_parameter_and_field(name):
    public = PUBLIC[name]
    text = inspect.cleandoc(public.__doc__)
    assert text
    assert ".md" not in text
    if inspect.isfunction(public):
        typing.get_type_hints(public)
    if dataclasses.is_dataclass(public):
        assert {field.name for field in dataclasses.fields(public)} <= {*described(text, "Attributes")}
    elif (
        inspect.isfunction(public)
        or inspect.ismethod(public)
        or (inspect.isclass(public) and "__init__" in vars(public) and public.__name__ not in MADE_BY_MCRS)
    ):
        assert described(text, "Parameters") == [it for it in inspect.signature(public).parameters if it != "self"]
