"""Budget pools: dollar caps that sessions share."""

from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from pinfold.contract.errors import Conflict
from pinfold.contract.settings import Pool
from pinfold.daemon.store.store import Store


@dataclass
class PoolBalance:
    """A pool's cap and what its sessions have spent. They all hold the same object."""

    name: str
    usd: float
    spent: float
    reserved: dict[str, float] = field(default_factory=dict)
    """By session: the most that its calls in flight can cost, but for the newest unless the pool is strict."""


class Pools:
    """Keeps the pools that are in use in memory, so that a check and a charge need no wait."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._in_use: WeakValueDictionary[str, PoolBalance] = WeakValueDictionary()

    async def join(self, pool: Pool) -> PoolBalance:
        balance = self._in_use.get(pool.name)
        if balance is None:
            rows = await self._store.query("SELECT usd, spent FROM pools WHERE name = ?", pool.name)
            usd, spent = rows[0] if rows else (pool.usd, 0.0)
            balance = self._in_use.setdefault(pool.name, PoolBalance(pool.name, usd, spent))
        if balance.usd != pool.usd:
            raise Conflict(f"the pool {pool.name!r} has a cap of ${balance.usd:g}; give the same, or use another name")
        return balance

    def add(self, balance: PoolBalance) -> None:
        """Stores a pool if it is new. This is apart from `join`, so that a refused request leaves no pool behind."""
        self._store.execute("INSERT OR IGNORE INTO pools (name, usd) VALUES (?, ?)", balance.name, balance.usd)

    def charge(self, balance: PoolBalance, usd: float) -> None:
        balance.spent += usd
        self._store.execute("UPDATE pools SET spent = ? WHERE name = ?", balance.spent, balance.name)
