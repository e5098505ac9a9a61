"""The providers, by a session's `kind`."""

from pinfold.providers.base import Provider
from pinfold.providers.mock import MockProvider

PROVIDERS: dict[str, type[Provider]] = {"mock": MockProvider}
