"""The versions that Pinfold is tested with. docs/versions.md has the same table."""

import re
from dataclasses import dataclass
from typing import Literal

from pinfold.providers.registry import PROVIDERS

_NUMBER = re.compile(r"(?<![\d.])\d+(\.\d+)*")


@dataclass(frozen=True)
class Tested:
    """The versions of one program that Pinfold is tested with."""

    versions: tuple[str, ...]  # oldest first
    parts: int  # how many of a version's numbers matter
    also: Literal["between", "later"] | None = None

    def covers(self, version: str) -> bool:
        found, tested = self._series(version), list(map(self._series, self.versions))
        if self.also is None:
            return found in tested
        return tested[0] <= found and (self.also == "later" or found <= tested[-1])

    def _series(self, version: str) -> list[int]:
        number = _NUMBER.search(version)
        return list(map(int, number[0].split(".")[: self.parts])) if number else []


# By the name of an agent's kind, a backend or a program.
TESTED = {
    **{kind: Tested((version,), 3) for kind, each in PROVIDERS.items() if (version := each.tested_version)},
    "docker": Tested(("20.10.24", "28.5.2"), 1),
    "podman": Tested(("4.3.1",), 1),
    "bubblewrap": Tested(("0.8.0", "0.12.0"), 2, "between"),
    "kubernetes": Tested(("1.34.3",), 2),
    "python": Tested(("3.11", "3.15"), 2, "between"),
    "git": Tested(("2.39.5",), 2, "later"),
    "systemd": Tested(("252",), 1),
    "nats-server": Tested(("2.9.10", "2.10.27", "2.15.1"), 2),
}
