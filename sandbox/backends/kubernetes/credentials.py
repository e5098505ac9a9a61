"""Where the API server is, and how we prove who we are. The client library reads the files and runs the plugins."""

import ssl
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import anyio
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config, load_kube_config_from_dict

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.kubernetes import kubeconfig
from pinfold.sandbox.backends.kubernetes.settings import KubernetesSettings

_LOAD_SECONDS = 20


@dataclass(frozen=True)
class Credentials:
    server: str
    options: dict[str, Any] = field(repr=False)  # for each of aiohttp's requests


async def load_credentials(settings: KubernetesSettings) -> Credentials:
    with ExitStack() as files:
        configuration = await _read(settings, files)
        try:
            context = await anyio.to_thread.run_sync(_tls_context, configuration)
        except OSError as error:
            raise SandboxUnavailable(f"the cluster's certificates cannot be used: {error}") from None
    token = configuration.api_key.get("BearerToken")
    options = {
        "headers": {"Authorization": token.strip()} if token else {},
        "ssl": context,
        "proxy": configuration.proxy,
        "server_hostname": configuration.tls_server_name,
    }
    return Credentials(str(configuration.host).rstrip("/"), options)


def _tls_context(configuration: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python 3.13 began to ask for extensions that kubectl does not, and that older clusters' certificates lack.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file, password="")
    if not configuration.verify_ssl:  # the kubeconfig's `insecure-skip-tls-verify`
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _read(settings: KubernetesSettings, files: ExitStack) -> Configuration:
    configuration = Configuration()
    try:
        with anyio.fail_after(_LOAD_SECONDS):
            if settings.kubeconfig:
                config = files.enter_context(kubeconfig.opened(settings.kubeconfig))
                await load_kube_config_from_dict(config, settings.context, configuration)
            else:
                load_incluster_config(configuration)
    except Exception as error:  # a malformed file raises all kinds
        if not settings.kubeconfig:
            raise SandboxUnavailable(
                f"the daemon does not run in a cluster ({error}); set 'kubeconfig' under [kubernetes]"
            ) from None
        said: object = error
        if isinstance(error, TimeoutError):
            said = f"its plugin gave no answer within {_LOAD_SECONDS} s"
        elif isinstance(error, OSError) and error.filename == settings.kubeconfig:
            said = error.strerror
        raise SandboxUnavailable(
            f"the kubeconfig {settings.kubeconfig} cannot be used ({said}); "
            "correct that file, or 'kubeconfig' and 'context' under [kubernetes]"
        ) from None
    return configuration
