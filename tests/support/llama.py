"""llama-server on loopback, and its own count of the tokens that it has read and written."""

import os
import re
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from support.rpc import eventually

KEY = "sk-made-up-key-0123456789abcdef"


class LlamaServer:
    def __init__(self, url):
        self.url = url

    def base_url(self, vendor):
        return self.url + {"anthropic": "", "openai": "/v1"}[vendor]

    def get(self, path):
        return httpx.get(self.url + path, headers={"authorization": f"Bearer {KEY}"}, timeout=120)

    def counts(self):
        """The tokens of prompts that were not in its cache, and those that it wrote, once it is idle."""
        eventually(lambda: self._metrics()["requests_processing"] == 0)
        metrics = self._metrics()
        return metrics["prompt_tokens_total"], metrics["tokens_predicted_total"]

    def counted_since(self, before):
        return tuple(now - then for now, then in zip(self.counts(), before, strict=True))

    def _metrics(self):
        return {
            name: float(value) for name, value in re.findall(r"^llamacpp:(\w+) (\S+)", self.get("/metrics").text, re.M)
        }


@contextmanager
def serving(model, log, *options):
    """One thread, since several wait for each other badly on a busy machine."""
    assert "PINFOLD_TEST_LLAMA" in os.environ, "run these tests with `make test-models`, which fetches the server"
    command = [os.environ["PINFOLD_TEST_LLAMA"], "--model", Path(os.environ["PINFOLD_TEST_MODELS"], f"{model}.gguf")]
    command += ["--host", "127.0.0.1", "--port", "0", "--api-key", KEY, "--metrics", "--offline"]
    command += ["--threads", "1", "--parallel", "1", "--temp", "0", *options]
    env = {"HOME": log.parent, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

    def ready():
        assert process.poll() is None, log.read_text()
        for connection in psutil.Process(process.pid).net_connections("tcp"):
            server = LlamaServer(f"http://127.0.0.1:{connection.laddr.port}")
            with suppress(httpx.TransportError):
                return server.get("/health").is_success and server
        return None

    with log.open("wb") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:
        try:
            yield eventually(ready)
        finally:
            process.kill()
