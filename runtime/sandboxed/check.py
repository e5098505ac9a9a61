"""A goal evaluator that believes the daemon's verdict on a patch, not the agent."""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any

import anyio

from pinfold.common.check_command import as_typed
from pinfold.common.text import shortened
from pinfold.contract.dicts import SandboxDict
from pinfold.contract.errors import InvalidParams, PinfoldError
from pinfold.contract.limits import MAX_PROMPT_CHARS
from pinfold.contract.settings import SandboxSettings
from pinfold.contract.verdicts import ACCEPTED, CheckResult
from pinfold.runtime.checks import require_seconds
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.run import encodable
from pinfold.runtime.sandboxed.rejoin import step_labels
from pinfold.runtime.sandboxed.sessions import Access, check_client, holding, session_params
from pinfold.runtime.workflows.files import known_daemons
from pinfold.runtime.workflows.loops.goals import GoalVerdict
from pinfold.runtime.workflows.results import StepFailedError, StepResult

if TYPE_CHECKING:
    from pinfold.client.surface import Surface
    from pinfold.contract.job_results import JobResult

_REASON_CHARS = 8000


class CheckGoalEvaluator:
    """Reached when the latest patch gets the verdict `fixed` or `passed`, as in `pinfold run --check`.

    It is also a workflow's step, which fails on any other verdict. `session_id` names the files to check in place of
    the workflow's latest, as for work that was done with `sandbox_tools`.
    """

    def __init__(
        self,
        command: str,
        *,
        protect: Sequence[str] = (),
        may_change: Sequence[str] = (),
        client: "Surface | None" = None,
        sandbox: SandboxDict | SandboxSettings | None = None,
        timeout: float = 600,
        session_id: str | None = None,
    ) -> None:
        from pinfold.contract.jobs import CreateJobParams

        self._command = as_typed(command) if isinstance(command, str) else ""
        if not self._command or "\0" in self._command:
            raise ConfigError(f"the check must be a shell command, such as 'make test', not {command!r}")
        check_client(client)
        require_seconds(timeout, "timeout")
        params = session_params("none", {"sandbox": sandbox, "from_session_id": session_id})
        self._client, self._session_id, self._timeout = client, params.from_session_id, timeout
        try:
            rules = CreateJobParams.from_python({"prompt": "?", "protect": protect, "may_change": may_change})
        except InvalidParams as error:
            raise ConfigError(str(error)) from None
        self._definition = {"check": self._command, "protect": rules.protect, "may_change": rules.may_change}
        self._sandbox = params.sandbox
        self.instructions = f"Your work is done when this command passes on a clean copy of it: {self._command}"
        if rules.protect:
            self.instructions += f"\nLeave these files as they are: {', '.join(rules.protect)}"

    async def evaluate(self, goal: str, output: str, *, session_id: str | None = None) -> GoalVerdict:
        return self._verdict(await self._judged(session_id, goal))

    async def run(self, *, session_id: str | None = None) -> StepResult[CheckResult]:
        """As a step. Its `output` is the check's result, and the answer of the step before it stands."""
        result = await self._judged(session_id, self._command)  # an earlier step may have been asked for its script
        verdict = self._verdict(result)
        error = None if verdict.achieved else StepFailedError(verdict.reason, reason="rejected")
        return StepResult(name="check", output=result.check, error=error)

    async def _judged(self, session_id: str | None, goal: str) -> "JobResult":
        """A check whose script the starting files lack can start only if `goal` names that script."""
        if (files_of := self._session_id or session_id) is None:
            raise ConfigError("there are no files to check: use a sandboxed runner, or give the evaluator a session_id")
        daemons = [Access(self._client)] if self._client else known_daemons() or [Access(None)]
        async with holding(daemons, {"the check": files_of}) as (client, _):
            fields = {"sandbox": self._sandbox, "budget": {"timeout": self._timeout}, "labels": step_labels() or None}
            work = {"prompt": encodable(goal)[:MAX_PROMPT_CHARS], "patch_of": {"session_id": files_of}}
            return await _result_of(client, self._definition | fields | work)

    def _verdict(self, result: "JobResult") -> GoalVerdict:
        """Raises where there is no verdict, and another round of work would bring none."""
        if result.error_type == InvalidParams.type:
            raise ConfigError(result.error)
        if result.reason == "timeout":
            return GoalVerdict(False, f"the check fails (timed out after {self._timeout:g} s)", True)
        if result.error_type or (check := result.check) is None:
            raise RunError(f"the check ended as {result.reason}, with no verdict: {result.error}")
        if check.verdict in ACCEPTED:
            return GoalVerdict(True, "the check passes", True)
        if check.verdict == "protected":
            return GoalVerdict(False, f"these files must stay as they were: {', '.join(check.protected_files)}", True)
        problem = "is unverified" if check.verdict == "unverified" else "fails"
        cause = check.cause or f"exit code {check.after}"
        return GoalVerdict(False, f"the check {problem} ({cause}):\n{shortened(check.output, _REASON_CHARS)}", True)


async def _result_of(client: "Surface", fields: dict[str, Any]) -> "JobResult":
    """Runs a job with no agent, and leaves nothing of it behind."""
    with anyio.CancelScope(shield=True):
        job = await client.jobs.create(**fields, attached=True)
    try:
        async with aclosing(client.stream_job(job.job_id, types=["job.ended"])) as ending:
            async for _ in ending:
                pass
        if (result := (await client.jobs.get(job.job_id)).result) is None:
            raise RunError("the check was deleted before it had a verdict")
        return result
    finally:
        with anyio.CancelScope(shield=True), suppress(PinfoldError):
            await client.jobs.delete(job.job_id)
