"""A page whose parts follow the daemon."""

from markupsafe import Markup

from pinfold.ui.context import Console

Regions = dict[str, Markup]
"""The HTML inside each element that changes, by the element's id."""


class View:
    """One address. A request renders it once; the page's socket has a view of its own, and keeps asking."""

    def __init__(self, console: Console) -> None:
        self.console, self.client, self.render = console, console.link.client, console.render

    async def page(self) -> Markup:
        raise NotImplementedError

    async def regions(self) -> Regions:
        return {}

    async def watch(self) -> None:
        """Tells the link of any changes that it does not see by itself."""

    def sessions_of_feed(self, feed: str) -> list[str]:
        """Those of the attempt whose conversation has that element's id, as of the last `regions`."""
        return []
