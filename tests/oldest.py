"""Prints pip constraints that hold each requirement and extra to the lower bound in pyproject.toml."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
        for name, version in re.findall(r"([\w-]+)(?:\[\S*\])?>=([\d.]+)", " ".join(requirements)):
            print(f"{name}=={version}")
