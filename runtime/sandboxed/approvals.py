"""Makes a session ask its runner about every call that its policy would allow, and weakens nothing else."""

from pinfold.contract.events import ApprovalRequestedEvent
from pinfold.contract.settings import Policy, Rule

_FOR_THE_RUNNER = "the runner's gates decide"
_GATE_PATIENCE = 3600.0


class AskingPolicy:
    def __init__(self, policy: Policy) -> None:
        self._default = policy.default
        self._asks_people = "ask" in (policy.default, *(rule.action for rule in policy.rules))
        keeps_timeout = self._asks_people or "approval_timeout" in policy.model_fields_set
        self.for_session = policy.model_copy(
            update={
                "default": "deny" if policy.default == "deny" else "ask",
                "rules": list(map(_asking, policy.rules)),
                "approval_timeout": policy.approval_timeout if keeps_timeout else _GATE_PATIENCE,
            }
        )

    def needs_person(self, request: ApprovalRequestedEvent) -> bool:
        """Whether the policy itself asks about this call, so that the gates' consent is not enough."""
        if request.tool_kind in ("read", "edit") and len(request.arguments.get("paths", ())) > 1:
            return self._asks_people  # the reason speaks for only one of its paths
        return self._default == "ask" if request.reason is None else request.reason != _FOR_THE_RUNNER


def _asking(rule: Rule) -> Rule:
    if rule.action == "allow":
        return rule.model_copy(update={"action": "ask", "reason": _FOR_THE_RUNNER})
    return rule.model_copy(update={"reason": rule.reason or "the policy asks"}) if rule.action == "ask" else rule
