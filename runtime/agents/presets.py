"""Ready-made judgments, responsibilities and roles."""

from pinfold.runtime.agents.roles import Judgment, JudgmentExample, Persona, Responsibility, Role

ROUTING = Judgment(
    "Routing work",
    heuristics=(
        "Give each piece of work to the one member whose skills fit it best.",
        "Put all that they need in the request: they have not seen what you have.",
        "Send out independent pieces together, and dependent ones in order.",
    ),
    constraints=("Do not give the same piece to two members unless you mean to compare their answers.",),
    escalation_triggers=("No member has the skills or the tools that the work needs.",),
    examples=(
        JudgmentExample(
            "A bug report needs a diagnosis and a reply to the customer",
            good="Ask the engineer for the cause, then give that cause to the writer.",
            bad="Send both the bare report at the same time.",
            reasoning="The reply depends on the diagnosis.",
        ),
    ),
)
QUALITY_REVIEW = Judgment(
    "Reviewing work",
    heuristics=(
        "Compare the result with what was asked, point by point.",
        "When you send work back, name the fault and say what would mend it.",
    ),
    constraints=("Do not accept work as done on its author's word alone.",),
    escalation_triggers=("The same fault comes back after two rounds of feedback.",),
)
INTENT_CLASSIFICATION = Judgment(
    "Understanding a request",
    heuristics=(
        "Decide what outcome the person wants before you decide how to reach it.",
        "Split a request that holds several wishes, and keep track of each.",
        "Read a short follow-up in the light of the conversation so far.",
    ),
    constraints=("Do not act on a guess when a wrong one would be hard to undo.",),
    escalation_triggers=("Two readings of the request are both likely and lead to different work.",),
)
RETRIEVAL_STRATEGY = Judgment(
    "Finding information",
    heuristics=(
        "Begin with the most exact terms that you have, and widen only if they find too little.",
        "Follow a summary back to its source.",
        "Stop when further searches bring nothing new.",
    ),
    constraints=("Report only what you found; never make up a source or a quotation.",),
    escalation_triggers=("A source that the task depends on cannot be reached.",),
)
EVIDENCE_QUALITY = Judgment(
    "Weighing evidence",
    heuristics=(
        "Trust what is first-hand and current over what is retold or old.",
        "Count sources that copy each other as one.",
        "Look for what would prove your conclusion wrong.",
    ),
    constraints=("Keep what you observed apart from what you infer, and say how sure you are.",),
    escalation_triggers=("Sound sources disagree on a point that decides the answer.",),
)

ORCHESTRATION = Responsibility("orchestration", "Orchestration", "Divide the goal into tasks and see each to its end.")
QUALITY_GATE = Responsibility("quality_gate", "Quality gate", "Let work through only when it meets what was asked.")
INTENT_ROUTING = Responsibility("intent_routing", "Intent routing", "Bring each request to whoever can fulfil it.")
RESPONSE_SYNTHESIS = Responsibility(
    "response_synthesis", "Response synthesis", "Join partial answers into one, and point out where they disagree."
)
INFORMATION_RETRIEVAL = Responsibility(
    "information_retrieval", "Information retrieval", "Find the facts that are needed, each with its source."
)
ANALYSIS = Responsibility("analysis", "Analysis", "Draw the conclusions that the evidence supports, and show how.")


def coordinator_role(name: str, persona: Persona | None = None) -> Role:
    return Role(name, persona, judgments=(ROUTING, QUALITY_REVIEW), responsibilities=(ORCHESTRATION, QUALITY_GATE))


def orchestrator_role(name: str, persona: Persona | None = None) -> Role:
    return Role(
        name, persona, judgments=(INTENT_CLASSIFICATION,), responsibilities=(INTENT_ROUTING, RESPONSE_SYNTHESIS)
    )


def retrieval_role(name: str, persona: Persona | None = None) -> Role:
    judgments = (RETRIEVAL_STRATEGY, EVIDENCE_QUALITY)
    return Role(name, persona, judgments=judgments, responsibilities=(INFORMATION_RETRIEVAL,))


def analyst_role(name: str, persona: Persona | None = None) -> Role:
    return Role(name, persona, judgments=(EVIDENCE_QUALITY,), responsibilities=(ANALYSIS,))
