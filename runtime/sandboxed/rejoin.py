"""Ties a run's sessions to its step in a workflow, so that a resumed workflow finds them again."""

from typing import Any

from pinfold.runtime.loop.trace import new_id
from pinfold.runtime.workflows.recording.resume import Slot, here

_MAX_LABEL_CHARS = 1024


def step_labels() -> dict[str, str | None]:
    if (place := here()) is None:
        return {}
    return {"run": place.run.id, "step": place.step.encode(errors="replace").decode()[-_MAX_LABEL_CHARS:]}


async def lasting_key(given: Any) -> tuple[str, bool]:
    """An idempotency key, and whether an earlier call of the run has had it.

    The key is recorded before it is used, so a program that dies as it creates a session still finds that session.
    """
    slot = Slot("key", given)
    if slot.is_found:
        return slot.read(), True
    await slot.save(key := new_id(), provisional=True)
    return key, False


def carrying_on(message: str) -> str:
    return (
        "You were stopped part-way, through no fault of yours. The files are as you left them, but the commands that "
        f"you had started have ended. Finish the task, which was:\n\n{message}"
    )
