"""Lists the packages. Setuptools finds none by itself below folders that install under another name."""

import tomllib
from pathlib import Path

from setuptools import find_packages, setup

folders = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["package-dir"]
setup(packages=[*folders, *(f"{name}.{inner}" for name, folder in folders.items() for inner in find_packages(folder))])
