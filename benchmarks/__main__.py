"""Prints Markdown tables. Run it with nothing else on the machine."""

import argparse
import importlib
import os

SUITES = {
    "yardstick": ["simulation", "logs"],
    "all": ["simulation", "logs", "scans", "simulators", "written", "overheads", "operations", "features"],
    "trust": ["coverage", "markov", "trials", "confidence", "confounded", "improvement", "sensitivity"],
    **{
        name: [name]
        for name in (
            "simulation",
            "logs",
            "scans",
            "simulators",
            "written",
            "overheads",
            "operations",
            "features",
            "quick",
            "scope_rl",
            "coverage",
            "markov",
            "trials",
            "confidence",
            "confounded",
            "improvement",
            "sensitivity",
        )
    },
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument(
        "only",
        nargs="*",
        help="text that the rows must contain, in simulation, quick, operations, features and the suites of trust",
    )
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or its idle threads would spin on the second core
    for name in SUITES[arguments.suite]:
        importlib.import_module(f"benchmarks.{name}").main(*arguments.only[:1])
