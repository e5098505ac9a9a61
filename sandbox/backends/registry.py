"""The backends, by `sandbox.backend`. Only this file adds one: no setting, variable or installed package does."""

from pinfold.sandbox.backends.base import Backend
from pinfold.sandbox.backends.bubblewrap.backend import Bubblewrap
from pinfold.sandbox.backends.docker.backend import Docker
from pinfold.sandbox.backends.kubernetes.backend import Kubernetes

BACKENDS: dict[str, type[Backend]] = {each.name: each for each in (Docker, Bubblewrap, Kubernetes)}

AUTOMATIC = (Docker.name, Bubblewrap.name)  # what `auto` tries, in order; any other must be asked for by name
QUICKEST = Bubblewrap.name
