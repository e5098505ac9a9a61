import pytest

from pinfold.runtime import InProcessTransport, NatsTransport
from pinfold.runtime.loop.trace import new_id
from support.nats import NatsServer


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as running:
        yield running


@pytest.fixture(params=["in-process", "nats"])
async def transport(request, server):
    if request.param == "in-process":
        yield InProcessTransport()
    else:
        async with NatsTransport(server.url, stream=new_id()) as opened:
            yield opened
