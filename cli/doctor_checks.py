"""What `pinfold doctor` tries."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from pinfold.client.private import embedded
from pinfold.client.sync import SyncClient
from pinfold.contract.daemon import BackendInfo, ProviderInfo
from pinfold.contract.errors import PinfoldError
from pinfold.contract.events import Event, SessionEndedEvent, SessionProgressEvent, ToolEndEvent
from pinfold.contract.locations import config_path
from pinfold.contract.settings import MODEL_API_VARIABLES, VENDOR_OF_KIND
from pinfold.testing import Reply, ScriptedModel

# Only a shell that really ran the command prints the proof.
_COMMAND, _PROOF = "echo pinfold-$((6 * 7))", "pinfold-42"
_PATIENCE = 90


@dataclass(frozen=True)
class Check:
    area: Literal["sandbox", "agent", "key"]
    name: str
    status: Literal["ok", "missing", "broken", "untried"]
    detail: str


def examine() -> Iterator[Check]:
    with embedded(config=config_path() if config_path().exists() else None) as client:
        info = client.info()
        working = None
        for backend in info.backends:
            yield (check := _try_backend(client, backend))
            if check.status == "ok":
                # A cluster is listed only if it is configured, and its image is the likeliest to fail an agent.
                working = backend.name if backend.name == "kubernetes" else working or backend.name
        for provider in info.providers:
            if provider.name != "none":
                yield _try_agent(client, provider, working)
        yield from (_look_for_key(provider) for provider in info.providers if provider.name in VENDOR_OF_KIND)


def _try_backend(client: SyncClient, backend: BackendInfo) -> Check:
    if not backend.available:
        return Check("sandbox", backend.name, "missing", backend.detail)
    session = None
    try:
        session = client.create_session("none", sandbox={"backend": backend.name}, budget={"timeout": _PATIENCE})
        ran = client.processes.run(session.session_id, _COMMAND)
        client.stop_session(session.session_id)
    except PinfoldError as error:
        cause = session and _ending_problem(client.list_events(session.session_id))
        return Check("sandbox", backend.name, "broken", cause or str(error))
    if _PROOF not in ran.stdout:
        return Check("sandbox", backend.name, "broken", f"/bin/sh failed with exit code {ran.exit_code}: {ran.stderr}")
    return Check("sandbox", backend.name, "ok", backend.detail)


def _try_agent(client: SyncClient, provider: ProviderInfo, backend: str | None) -> Check:
    if not provider.available:
        return Check("agent", provider.name, "missing", provider.detail)
    if backend is None:
        return Check("agent", provider.name, "untried", f"no sandbox to try it in; {provider.detail}")
    try:
        events = _run_one_turn(client, provider.name, backend)
    except PinfoldError as error:
        return Check("agent", provider.name, "broken", str(error))
    problem = _ending_problem(events)
    calls = [event for event in events if isinstance(event, ToolEndEvent)]
    if not problem and not any(_PROOF in str(call.result) for call in calls):
        outcome = (calls[0].error or calls[0].result) if calls else "it made no call"
        problem = f"it ran no shell command ({outcome}); reinstall it"
    if problem:
        return Check("agent", provider.name, "broken", f"{problem}\n{provider.detail}")
    return Check("agent", provider.name, "ok", f"ran a command on {backend}; {provider.detail}")


def _run_one_turn(client: SyncClient, kind: str, backend: str) -> list[Event]:
    with ExitStack() as cleanup:
        script: dict[str, Any] = {"options": {"script": [[{"run": _COMMAND}]]}}
        if kind in VENDOR_OF_KIND:
            model = cleanup.enter_context(ScriptedModel([Reply(shell=_COMMAND), "It works."]))
            script = {"model_api": model.model_api(kind)}
        session = client.create_session(
            kind,
            prompt="Run a command.",
            sandbox={"backend": backend},
            policy={"default": "allow", "rules": []},
            budget={"timeout": _PATIENCE},
            **script,
        )
        return list(client.stream_events(session.session_id))


def _ending_problem(events: list[Event]) -> str | None:
    match events:
        case [*_, SessionProgressEvent(stage="queue" | "image", message=wait), SessionEndedEvent(reason="timeout")]:
            return f"it did not start within {_PATIENCE} s: {wait}"
        case [*_, SessionEndedEvent(reason=reason, error=error)] if reason != "completed":
            return f"{reason}: {error}" if error else reason
    return None


def _look_for_key(provider: ProviderInfo) -> Check:
    if provider.has_key:
        return Check("key", provider.name, "ok", "set; not tried, since that would cost money")
    variable = MODEL_API_VARIABLES[VENDOR_OF_KIND[provider.name]]["api_key"][0]
    return Check("key", provider.name, "missing", f"set {variable} to use a real model")
