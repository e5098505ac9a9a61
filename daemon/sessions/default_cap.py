"""The dollar cap of a job or a chat for which nobody has chosen one."""

from pinfold.contract.jobs import DEFAULT_CAP_USD
from pinfold.daemon.config.settings import Config


def default_cap(config: Config) -> tuple[float | None, bool]:
    """The cap, and whether it is ours and not the configuration's."""
    is_chosen = config.budget.usd is not None or config.budget.pool is not None
    usd = config.budget.usd if is_chosen else DEFAULT_CAP_USD
    return usd and min(usd, config.ceilings.usd or usd), not is_chosen and config.ceilings.usd is None
