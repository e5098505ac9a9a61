"""How a container has ended, and whether for want of memory. Calls block."""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from docker import APIClient

_KILLED = 137


def under_docker(api: "APIClient", container: str, state: dict[str, Any]) -> tuple[int, bool]:
    """The engine's `OOMKilled` is also true if only some earlier command was."""
    if state["ExitCode"] != _KILLED:
        return state["ExitCode"], False
    end, now = (datetime.fromisoformat(time).timestamp() for time in (state["FinishedAt"], api.info()["SystemTime"]))
    # An event is dated when the engine gets to it, which may be only after it has dealt with the exit.
    wanted = {"container": container, "event": "oom"}
    return _KILLED, any(api.events(f"{end - 1:.9f}", f"{now + 0.3:.9f}", wanted))  # type: ignore[call-overload]


def under_podman(api: "APIClient", container: str, state: dict[str, Any]) -> tuple[int, bool]:
    """By its events, since an attach resets the state of a container that has ended.

    None tells of memory. Nothing inside can kill the guest, so a kill that is not Podman's counts as the kernel's.
    """
    wanted = {"stream": "false", "filters": json.dumps({"container": [container], "event": ["died", "kill", "stop"]})}
    answer = api.get(f"{api.base_url}/v4.0.0/libpod/events", params=wanted, timeout=api.timeout)
    answer.raise_for_status()
    events = {event["Action"]: event["Actor"]["Attributes"] for event in map(json.loads, answer.content.splitlines())}
    code = int(events.get("died", {}).get("containerExitCode", state["ExitCode"]))
    return code, code == _KILLED and events.keys() == {"died"}
