"""A reply in the form of the Gemini API."""

import uuid
from collections.abc import Iterator

from pinfold.testing._model_reply import Json, Reply, words

_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
_FINISH_REASONS = {None: "STOP", "max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}


def error(status: int, message: str) -> Json:
    return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}


def answer(reply: Reply, request: Json) -> Json:
    ending = {"finishReason": _FINISH_REASONS[reply.stop]}
    parts: list[Json] = [{"text": reply.whole_text}] if reply.whole_text else []
    calls: list[Json] = []
    for name, arguments in reply.calls:
        if isinstance(arguments, str):  # the API never hands over arguments that do not parse
            description = f"Malformed function call: {name}({arguments}"
            ending = {"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": description}
        else:
            calls.append({"functionCall": {"name": name, "args": arguments}})
    if reply.reasoning is not None:
        for part in (calls or parts)[:1]:
            part["thoughtSignature"] = "c2NyaXB0ZWQ="
        parts.insert(0, {"text": reply.reasoning, "thought": True})
    return {
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts + calls}, **ending}],
        "usageMetadata": {
            "promptTokenCount": reply.input_tokens,
            "cachedContentTokenCount": reply.cached_input_tokens,
            "candidatesTokenCount": reply.output_tokens,
            "totalTokenCount": reply.input_tokens + reply.output_tokens,
        },
        "modelVersion": request["model"],
        "responseId": uuid.uuid4().hex,
    }


def stream(response: Json) -> Iterator[Json]:
    candidate = response["candidates"][0]
    so_far = {"usageMetadata": {"promptTokenCount": response["usageMetadata"]["promptTokenCount"]}}
    for part in candidate["content"]["parts"]:
        for piece in [part | {"text": word} for word in words(part["text"])] if "text" in part else [part]:
            yield response | so_far | {"candidates": [{"index": 0, "content": {"role": "model", "parts": [piece]}}]}
    yield response | {"candidates": [candidate | {"content": {"role": "model", "parts": [{"text": ""}]}}]}


def is_text_delta(event: Json) -> bool:
    return any(part.get("text") and not part.get("thought") for part in event["candidates"][0]["content"]["parts"])
