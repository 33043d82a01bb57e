"""Finds the cause, and the user's line, in what Numba says when it cannot compile a simulator."""

import linecache
import re
from pathlib import Path

import numba

import mcrs.core
from mcrs.environments.functions import Functions

LIBRARIES = tuple(str(Path(it).parent) for it in (numba.__file__, Path(mcrs.core.__file__).parent))
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
PLACE = re.compile(r'(?:File "|Raised from )([^"\n]+?)(?:", line | \()(\d+)')
NOISE = re.compile(r"Failed in \w+ mode pipeline \(step: [^\n]*\)\n?")
RNG_METHODS = "random, integers, uniform, normal, exponential, poisson, binomial, choice, shuffle and permutation"


def failure(error: Exception, functions: Functions) -> TypeError:
    text = NOISE.sub("", COLOURS.sub("", str(error))).strip()
    places = [(name, int(line)) for name, line in PLACE.findall(text) if not _is_library(name)]
    if (where := getattr(error, "loc", None)) is not None and not _is_library(str(where.filename)):
        places.append((where.filename, where.line))
    code = getattr(functions.step, "py_func", functions.step).__code__
    name, line = places[0] if places else (code.co_filename, code.co_firstlineno)
    source = linecache.getline(name, line).strip()
    place = f"{name}, line {line}" + (f": {source}" if source else "")
    return TypeError(f"Numba cannot compile this simulator: {_cause(text)} ({place})")


def _is_library(name: str) -> bool:
    return name == "unknown location" or str(Path(name).resolve()).startswith(LIBRARIES)


def _cause(text: str) -> str:
    if found := re.search(r"Unknown attribute '(\w+)' of type rng", text):
        return f"rng has no {found[1]}, only {RNG_METHODS}"
    if found := re.search(r"Cannot unify (.+) and (.+) for 'state[.\d]*', defined at \S*loop\.py", text):
        return f"reset, reset_to and step must all give one type of state, not {found[1]} and {found[2]}"
    if found := re.search(r"TypingError: ((?:step must|with n_states|rng\.)[^\n]*)", text):
        return found[1]
    lines = [line.strip() for line in text.splitlines() if line.strip() and "Resolution failure" not in line] or [
        "it gives no reason"
    ]
    # What has no implementation is on a line of its own.
    return (
        f"no implementation of {lines[1].removeprefix('>>> ')}"
        if lines[0].startswith("No impl")
        else lines[0].split(" Raised from")[0]
    )
