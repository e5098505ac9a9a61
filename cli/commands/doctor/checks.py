"""What `pinfold doctor` tries."""

import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast, get_args

from pinfold.cli.commands.doctor.versions import TESTED
from pinfold.client.private import embedded
from pinfold.client.sync import SyncClient
from pinfold.contract.daemon import BackendInfo, DaemonInfo, ProviderInfo
from pinfold.contract.errors import PinfoldError
from pinfold.contract.events import Event, SessionEndedEvent, SessionProgressEvent, ToolEndEvent, ToolKind
from pinfold.contract.settings import MODEL_API_VARIABLES, Vendor
from pinfold.daemon.admission.binaries import version_of
from pinfold.providers.registry import PROVIDERS
from pinfold.testing import Reply, ScriptedModel

# Only a shell that really ran the command prints the proof.
_COMMAND, _PROOF = "echo pinfold-$((6 * 7))", "pinfold-42"
_PATIENCE = 90
_PROGRAMS = {"git": "git", "systemd": "systemctl", "nats-server": "nats-server"}


@dataclass(frozen=True)
class Check:
    """One row of the doctor's report."""

    area: Literal["sandbox", "agent", "key", "version"]
    name: str
    status: Literal["ok", "missing", "broken", "untried", "untested"]
    detail: str


def examine(config: Path | None, show: Callable[[Check], None]) -> str | None:
    """Returns why sessions would get no sandbox, if they would not."""
    with embedded(config=config) as client:
        info, settings = client.info(), client.config().settings
        working = []
        for backend in info.backends:
            show(check := _try_backend(client, backend))
            if check.status == "ok":
                working.append(backend.name)
        # A backend with its own settings comes first: its image is the likeliest to fail an agent.
        listed = [backend.name for backend in info.backends]
        wanted = [name for name in (*settings, settings["sandbox"]["backend"]) if name in listed]
        failed = [name for name in wanted if name not in working]
        chosen = None if failed else next(iter(wanted or working), None)
        for provider in info.providers:
            if provider.name != "none":
                show(_try_agent(client, provider, chosen))
    for provider in info.providers:
        if provider.vendor and (provider.available or provider.name in ("claude-code", "codex")):
            show(_look_for_key(provider))
    for name, version in _versions(info):
        show(_judge_version(name, version))
    if failed:
        return f"The configuration asks for {failed[0]}, which does not work."
    return None if working else "No sandbox works. Cure one of those above."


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
        events = _run_one_turn(client, provider, backend)
    except PinfoldError as error:
        return Check("agent", provider.name, "broken", str(error))
    problem = _ending_problem(events)
    calls = [event for event in events if isinstance(event, ToolEndEvent)]
    is_built_in = provider.name in PROVIDERS  # The scripted model does not know the tools of the user's own agents.
    if not problem and is_built_in and not any(_PROOF in str(call.result) for call in calls):
        outcome = (calls[0].error or calls[0].result) if calls else "it made no call"
        problem = f"it ran no shell command ({outcome}); reinstall it"
    if problem:
        return Check("agent", provider.name, "broken", f"{problem}\n{provider.detail}")
    done = "ran a command" if is_built_in else "finished a turn"
    return Check("agent", provider.name, "ok", "\n".join([f"{done} on {backend}; {provider.detail}", *_gaps(provider)]))


def _gaps(provider: ProviderInfo) -> Iterator[str]:
    """What it cannot be held to."""
    if (enforces := provider.enforces) is None:
        return
    if ungated := [kind for kind in get_args(ToolKind) if kind not in enforces.gated]:
        yield f"it takes no policy on calls of kind {', '.join(ungated)}"
    if enforces.gated and not enforces.tells_reason:
        yield "its model is not told why a call is denied"
    if enforces.gated and not enforces.changes_arguments:
        yield "an approval cannot change a call's arguments"
    if enforces.mcp_needs_trust:
        yield "it needs --trust-workspace for MCP servers and client tools"
    if enforces.repository_code != "ignored":
        where = "a repository that has plugins for it" if enforces.repository_code == "refused" else "any repository"
        yield f"it needs --trust-workspace in {where}"


def scripted_settings(model: ScriptedModel, provider: ProviderInfo) -> dict[str, Any]:
    """For a session of that agent, with an empty workspace, on the scripted model."""
    vendor = "anthropic" if provider.protocols[0] == "messages" else "openai"
    options = None if provider.name in PROVIDERS else {"trust_workspace": True}
    return {"model_api": model.model_api(vendor), "options": options}


def _run_one_turn(client: SyncClient, provider: ProviderInfo, backend: str) -> list[Event]:
    kind = provider.name
    with ExitStack() as cleanup:
        script: dict[str, Any] = {"options": {"script": [[{"run": _COMMAND}]]}}
        if provider.vendor:
            model = cleanup.enter_context(ScriptedModel([Reply(shell=_COMMAND)] if kind in PROVIDERS else []))
            script = scripted_settings(model, provider)
        session = client.create_session(
            kind,
            prompt="Run a command.",
            sandbox={"backend": backend},
            policy={"default": "allow", "rules": []},
            budget={"timeout": _PATIENCE},
            **script,
        )
        return list(client.stream_events(session.session_id))


def _ending_problem(events: Sequence[Event]) -> str | None:
    match events:
        case [*_, SessionProgressEvent(stage="queue" | "image", message=wait), SessionEndedEvent(reason="timeout")]:
            return f"it did not start within {_PATIENCE} s: {wait}"
        case [*_, SessionEndedEvent(reason=reason, error=error)] if reason != "completed":
            return f"{reason}: {error}" if error else reason
    return None


def _versions(info: DaemonInfo) -> Iterator[tuple[str, str | None]]:
    """Of what is there."""
    programs = {each.name: each.detail for each in info.providers if each.available and each.name in TESTED}
    scripts = {each.name: each.version for each in info.providers if each.version}
    programs |= {name: path for name, program in _PROGRAMS.items() if (path := shutil.which(program))}
    for each in info.backends:
        if each.available and each.name in TESTED:
            program, _, version = (each.version or "").rpartition(" ")  # another program may stand in for its own
            yield (program, version) if program in TESTED else (each.name, each.version)
    yield "python", platform.python_version()
    with tempfile.TemporaryDirectory() as home:  # an agent runs outside a sandbox here, so it gets no key and no home
        for name, path in programs.items():
            yield (
                name,
                scripts.get(name) or version_of(path, {"HOME": home, "PATH": os.environ.get("PATH", os.defpath)}),
            )


def _judge_version(name: str, version: str | None) -> Check:
    if version and TESTED[name].covers(version):
        return Check("version", name, "ok", version)
    tested = ", ".join(TESTED[name].versions)
    return Check("version", name, "untested", f"{version or 'unknown'}; Pinfold is tested with {tested}")


def _look_for_key(provider: ProviderInfo) -> Check:
    if provider.has_key:
        return Check("key", provider.name, "ok", "set; not tried, since that would cost money")
    variable = MODEL_API_VARIABLES[cast(Vendor, provider.vendor)]["api_key"][0]
    return Check("key", provider.name, "missing", f"set {variable} to use a real model")
