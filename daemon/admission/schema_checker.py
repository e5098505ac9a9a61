"""The program that holds an output to a JSON Schema. It imports nothing else of ours, since each check starts it."""

import signal
import sys
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

CPU_SECONDS = 3


def _find_fault(schema: dict[str, Any], output: Any) -> str:
    from jsonschema.exceptions import best_match
    from referencing import Registry

    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)  # The timer ends this process, also if the daemon has gone.
    try:
        problem = best_match(validator_class(schema)(schema, registry=Registry()).iter_errors(output))
    except RecursionError:
        sys.exit("the schema refers to itself without end")
    if problem:
        return f"the agent's output breaks 'outputSchema': at {problem.json_path[:500]}, {problem.message[:500]}"
    return ""


def validator_class(schema: dict[str, Any]) -> type["Validator"]:
    from jsonschema.validators import Draft202012Validator, validator_for

    named = schema if isinstance(schema.get("$schema"), str) else {}
    return validator_for(named, default=Draft202012Validator)


if __name__ == "__main__":
    sys.stdout.buffer.write(_find_fault(*from_json(sys.stdin.buffer.read())).encode())
