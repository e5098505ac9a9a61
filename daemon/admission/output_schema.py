"""Holds a turn's output to the caller's JSON Schema. Neither agent does so reliably."""

import signal
import sys
from typing import Any

import anyio
from pydantic_core import from_json, to_json

from pinfold.contract.errors import InvalidParams, first_cause
from pinfold.daemon.admission import schema_checker


class OutputRefused(Exception):
    """A turn's output is not known to meet the schema. `error_type` goes into `agent.turn.completed`."""

    error_type: str


class InvalidOutput(OutputRefused):
    error_type = "invalid_output"


class CheckFailed(OutputRefused):
    """The fault lies with the checker or the schema, and the output may be valid."""

    error_type = "output_check_failed"


def check_schema(schema: dict[str, Any], field: str) -> None:
    """`field` is the schema's place in the request, for the message of a refusal."""
    from jsonschema import SchemaError
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    def follow_references(resource: Any, resolver: Any) -> None:
        resolver = resolver.in_subresource(resource)
        for keyword in ("$ref", "$dynamicRef") if isinstance(resource.contents, dict) else ():
            if not isinstance(reference := resource.contents.get(keyword), str):
                continue
            try:
                resolver.lookup(reference)
            except Unresolvable:
                raise InvalidParams(
                    f"'{field}' refers to {reference[:200]!r}, which is not in it; nothing is fetched"
                ) from None
        for inner in resource.subresources():
            follow_references(inner, resolver)

    try:
        validator = schema_checker.validator_class(schema)
        validator.check_schema(schema)
        draft = specification_with(validator.META_SCHEMA["$schema"], default=DRAFT202012)
        root = draft.create_resource(schema)
        follow_references(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        raise InvalidParams(f"'{field}' is no JSON Schema: at {error.json_path}, {error.message[:500]}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:  # what no meta-schema looks at
        raise InvalidParams(f"'{field}' cannot be read; check its addresses and its depth: {error}") from None


async def read_output(schema: dict[str, Any], text: str | None) -> Any:
    """Raises `OutputRefused`."""
    if text is None:
        raise InvalidOutput("the agent gave no structured output, though 'outputSchema' asks for one")
    try:
        output = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidOutput(f"the agent's output is not JSON, as 'outputSchema' asks: {error}") from None
    # In a process of its own: a pattern can backtrack for years, and even a thread would hold up the event loop.
    command = [sys.executable, "-P", "-m", schema_checker.__name__]
    try:
        judged = await anyio.run_process(command, input=to_json([schema, output]), check=False)
    except (OSError, anyio.BrokenResourceError, ExceptionGroup) as error:  # The checker never took its input.
        raise CheckFailed(f"the output could not be held to 'outputSchema': {first_cause(error)!r}") from None
    if judged.returncode == -signal.SIGVTALRM:
        seconds = schema_checker.CPU_SECONDS
        raise CheckFailed(f"holding the output to 'outputSchema' took over {seconds} s; simplify its patterns")
    if judged.returncode:
        cause = judged.stderr.decode(errors="replace").strip().rpartition("\n")[2][:500]
        raise CheckFailed(f"the output could not be held to 'outputSchema' (exit {judged.returncode}): {cause}")
    if judged.stdout:
        raise InvalidOutput(judged.stdout.decode())
    return output
