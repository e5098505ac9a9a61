"""Parameters and results of `ports.*`."""

from typing import Annotated

from pydantic import Field

from pinfold.contract.model import Result
from pinfold.contract.sessions import SessionParams

HOST_ADDRESS = "127.0.0.1"

Port = Annotated[int, Field(ge=1, le=65535)]


class PortParams(SessionParams):
    port: Port
    """In the sandbox."""


class ForwardParams(PortParams):
    host_port: Port | None = None
    """By default any that is free."""


class ForwardedPort(Result):
    """A port of the host's 127.0.0.1 that leads to one of the sandbox's."""

    port: int
    host_port: int

    @property
    def url(self) -> str:
        return f"http://{HOST_ADDRESS}:{self.host_port}"


class PortList(Result):
    ports: list[ForwardedPort]
