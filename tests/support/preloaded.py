"""What the process in `forking` has ready for its forks."""

import gc
import os

import anyio
from pydantic import BaseModel

import pinfold.cli.commands.run.starting
import pinfold.cli.main
import pinfold.daemon.main  # noqa: F401


def build_all(model):
    for each in model.__subclasses__():
        each.model_rebuild()
        build_all(each)


build_all(BaseModel)
anyio.run(anyio.sleep, 0)  # which imports its backend
os.umask(0o022)
gc.freeze()
