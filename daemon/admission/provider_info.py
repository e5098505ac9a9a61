"""What `daemon.info` says of each agent."""

from pydantic.alias_generators import to_camel

from pinfold.contract.daemon import ProviderInfo
from pinfold.contract.errors import PinfoldError
from pinfold.contract.settings import vendor_named
from pinfold.daemon.admission import binaries
from pinfold.daemon.config.settings import Config
from pinfold.providers.base import Provider


def describe_providers(config: Config) -> list[ProviderInfo]:
    """Blocks."""
    return [_describe(config, kind, provider) for kind, provider in config.all_providers().items()]


def _describe(config: Config, kind: str, provider: type[Provider]) -> ProviderInfo:
    info = ProviderInfo(
        name=kind,
        available=True,
        detail="built in",
        has_key=False,
        vendor=config.default_api(kind),
        protocols=list(provider.spoken_protocols()),
        options=sorted(map(to_camel, provider.option_names)),
        enforces=provider.enforces,
    )
    try:
        if info.vendor:
            info.has_key = not vendor_named(info.vendor) or bool(config.model_api(info.vendor).secret)
        if provider.binary:
            installed = binaries.find(config, kind, provider.binary)
            info.detail, info.version = str(installed.path), installed.version
    except (PinfoldError, OSError) as error:
        info.available, info.detail = False, str(error)
    return info
