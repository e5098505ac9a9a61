"""A goal evaluator that believes a command, not the agent."""

from typing import TYPE_CHECKING

from pinfold.client.checking import run_check
from pinfold.common.check_command import as_typed, blame_patch
from pinfold.common.text import shortened
from pinfold.contract.dicts import SandboxDict
from pinfold.contract.events import SessionEndedEvent
from pinfold.contract.settings import SandboxSettings
from pinfold.runtime.checks import require_seconds
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.sandboxed.sessions import (
    check_client,
    connected,
    owned_session,
    session_params,
)
from pinfold.runtime.workflows.goals import GoalVerdict

if TYPE_CHECKING:
    from pinfold.client.surface import Surface

_REASON_CHARS = 8000


class CheckGoalEvaluator:
    """Reached when the command exits with 0 in a fresh sandbox, on the latest session's files.

    `session_id` names the files to check when the work was done by no sandboxed runner, but with `sandbox_tools`.
    """

    def __init__(
        self,
        command: str,
        *,
        client: "Surface | None" = None,
        sandbox: SandboxDict | SandboxSettings | None = None,
        timeout: float = 600,
        session_id: str | None = None,
    ) -> None:
        self._command = as_typed(command) if isinstance(command, str) else ""
        if not self._command or "\0" in self._command:
            raise ConfigError(f"the check must be a shell command, such as 'make test', not {command!r}")
        check_client(client)
        require_seconds(timeout, "timeout")
        self._client = client
        self._params = session_params("none", {"sandbox": sandbox, "from_session_id": session_id})
        self._timeout = timeout
        self.instructions = f"Your work is done when this command passes on a clean copy of it: {self._command}"

    async def evaluate(self, goal: str, output: str, *, session_id: str | None = None) -> GoalVerdict:
        if (files_of := session_id or self._params.from_session_id) is None:
            raise ConfigError("there are no files to check: use a sandboxed runner, or give the evaluator a session_id")
        origin = {"from_session_id": files_of, "with_commits": False, "sandbox": self._params.sandbox}
        async with connected(self._client) as client, owned_session(client, "none", keep=False, **origin) as copy:
            found = await run_check(client, copy.session_id, self._command, timeout=self._timeout)
        if isinstance(found, SessionEndedEvent):
            blame_patch(found)
            problem, printed = f"its sandbox ended as {found.reason}", found.error or ""
        elif found.exit_code == 0:
            return GoalVerdict(True, "the check passes", True)
        else:
            problem = (
                f"timed out after {self._timeout:g} s" if found.exit_code is None else f"exit code {found.exit_code}"
            )
            printed = found.output
        return GoalVerdict(False, f"the check fails ({problem}):\n{shortened(printed, _REASON_CHARS)}", True)
