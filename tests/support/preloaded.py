"""What the process in `forking` has ready for its forks."""

import gc
import os
from importlib import import_module

import anyio
from pydantic import BaseModel

from pinfold.gateway.model.prices import Prices
from pinfold.sandbox.backends.bubblewrap.host_settings import public_settings

MODULES = (
    *("pinfold.cli.main", "pinfold.daemon.main", "pinfold.cli.commands.run.starting"),
    *("pinfold.cli.commands.apply.applying", "pinfold.cli.commands.doors.serving"),
    *("pinfold.cli.commands.pattern.run", "docker", "httpcore2", "httpx2", "jinja2", "jsonschema", "watchfiles"),
)


def build_all(model):
    for each in model.__subclasses__():
        each.model_rebuild()
        build_all(each)


for name in MODULES:
    import_module(name)
build_all(BaseModel)
anyio.run(Prices().load)
public_settings()
os.umask(0o022)
gc.freeze()
