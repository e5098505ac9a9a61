"""Makes a session ask its runner about every call that its policy would allow, and weakens nothing else."""

from typing import get_args

from pinfold.contract.events import ApprovalRequestedEvent, ToolKind
from pinfold.contract.settings import Policy

_GATE_PATIENCE = 3600.0


class AskingPolicy:
    """Holds the policy that a run's session gets, and tells the questions for gates from those for a person."""

    def __init__(self, policy: Policy) -> None:
        self._kinds_for_people = policy.ask_before
        asks_people = policy.ask_before or "ask" in (policy.default, *(rule.action for rule in policy.rules))
        keeps_timeout = asks_people or "approval_timeout" in policy.model_fields_set
        self.for_session = policy.model_copy(
            update={
                "ask_before": list(get_args(ToolKind)),
                "approval_timeout": policy.approval_timeout if keeps_timeout else _GATE_PATIENCE,
            }
        )

    def needs_person(self, request: ApprovalRequestedEvent) -> bool:
        """Whether the policy itself asks about this call, so that the gates' consent is not enough."""
        return not request.allowed_by_rules or request.tool_kind in self._kinds_for_people
