"""Any bytes, any split, any parameters. What is generated reaches only this test's own daemon and sandboxes."""

import itertools
import json
import socket

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pinfold.contract.errors import TooLarge
from pinfold.contract.limits import MAX_LINE_VALUES
from pinfold.contract.methods import METHODS
from pinfold.daemon.rpc import messages
from pinfold.daemon.rpc.lines import Dropped, LineSplitter
from pinfold.daemon.rpc.quota import Quotas
from support.daemon import Daemon
from support.rpc import RpcError


def seeded(examples):
    return settings(
        derandomize=True, max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


# No alphabet here can spell an address or an absolute path.
TEXT = st.text("aZ0 .-*[{,\"'\\%\0\né\u2028😀", max_size=8) | st.sampled_from(["", "f", "f/g", "..", "x" * 5000])
NUMBERS = st.sampled_from([0, 1, -1, 2, 64, 2**31 - 1, 2**62 - 1, 2**63, 10**30, 10**400, 0.5, 1e308, float("inf")])
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
PIECES = st.sampled_from(
    [
        *(b"\n", b"\n", b"\r", b" ", b"[", b"]", b"{", b"}", b",", b'"', b"\\", b"\xef\xbb\xbf", b"\\ud800", b"1e999"),
        *(b'{"jsonrpc":"2.0",', b'"id":', b'"method":"sessions.get"', b'"params":', b"null"),
        b'{"jsonrpc":"2.0","id":1,"method":"sessions.list"}',
    ]
)
STREAMS = st.lists(PIECES | st.binary(max_size=4), max_size=30).map(b"".join)
CUTS = st.lists(st.integers(0, 300), max_size=8)
REACH_OUTSIDE = {"cwd", "mounts", "allowHosts", "modelApi", "image", "runtime", "backend"}
COMMANDS = {"command", "setup", "run"}


def split(data, cuts):
    edges = [0, *sorted(cuts), len(data) + 300]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def encode(value):
    return json.dumps(value).replace("Infinity", "1e999").encode()


def shaped_like(schema, root):
    """Mostly what the schema asks for, so that calls get past validation."""
    if "$ref" in schema:
        return shaped_like(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema:
        return st.one_of([shaped_like(choice, root) for choice in schema["anyOf"]])
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if "properties" in schema:
        fields = {
            name: st.sampled_from(["true", "\0", "", ["true", "é"], ["."], [], 1])
            if name in COMMANDS
            else shaped_like(field, root)
            for name, field in schema["properties"].items()
            if name not in REACH_OUTSIDE
        }
        required = {name: fields.pop(name) for name in schema.get("required", []) if name in fields}
        if not fields:
            return st.fixed_dictionaries(required)
        some = st.lists(st.sampled_from(sorted(fields)), max_size=3)
        return some.flatmap(lambda names: st.fixed_dictionaries(required | {name: fields[name] for name in names}))
    if schema.get("type") == "array":
        return st.lists(shaped_like(schema["items"], root), max_size=2)
    if schema.get("type") == "object":
        return st.dictionaries(TEXT | st.sampled_from(["type", "maximum", "const"]), JSON, max_size=2)
    simple = {"string": TEXT, "integer": NUMBERS, "number": NUMBERS, "boolean": st.booleans(), "null": st.none()}
    return simple.get(schema.get("type"), JSON)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("reader"), {"sandbox": {"backend": "bubblewrap"}}).start()
    yield daemon.rpc()
    daemon.close()


@seeded(300)
@given(data=STREAMS, cuts=CUTS, limit=st.integers(1, 80))
def test_lines_do_not_depend_on_the_split(data, cuts, limit):
    quotas = Quotas()
    splitter, found = LineSplitter(quotas.open(0), limit), []
    for part in [*split(data, cuts), b"\n"]:
        found += [("dropped", item.head) if isinstance(item, Dropped) else item for item in splitter.feed(part)]
        assert 0 <= quotas.held <= limit
    lines = [line for line in data.split(b"\n") if line.strip() or len(line) > limit]
    assert found == [("dropped", line[:limit]) if len(line) > limit else line for line in lines]
    assert quotas.held == 0


@seeded(100)
@given(request_id=st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT, first=st.booleans())
def test_a_cut_line_gives_its_own_id_or_none(request_id, first):
    fields = [("id", request_id), ("params", {"id": "inner"})]
    line = encode(dict(fields if first else fields[::-1]))[:200]
    found = [json.loads(messages.line_refusal(line[:end], TooLarge()))["id"] for end in range(len(line) + 1)]
    assert all(each in (None, request_id) for each in found)
    assert found[-1] == request_id or len(line) == 200


@seeded(15)
@given(text=TEXT.filter(lambda text: len(text) < 10))
def test_values_are_counted_outside_strings_alone(text):
    def line(values):
        return encode({text: [text] * (values - 2)})

    assert len(messages.parse(line(MAX_LINE_VALUES))[0][text]) == MAX_LINE_VALUES - 2
    with pytest.raises(TooLarge):
        messages.parse(line(MAX_LINE_VALUES + 1))


@seeded(300)
@given(data=STREAMS, cuts=CUTS)
def test_any_bytes_get_typed_replies(own, data, cuts):
    with own.connect() as wire:
        for part in split(data + b'\n{"jsonrpc":"2.0","id":"last","method":"sessions.list"}', cuts):
            wire.socket.sendall(part)
        wire.socket.shutdown(socket.SHUT_WR)
        lines = list(iter(wire.receive, None))
    replies = [reply for line in lines for reply in (line if isinstance(line, list) else [line])]
    assert {reply["error"]["data"]["type"] for reply in replies if "error" in reply} <= {
        "invalid_request",
        "invalid_params",
    }
    assert [reply["result"]["sessions"] is not None for reply in replies if reply["id"] == "last"] == [True]


@pytest.mark.parametrize("name", METHODS)
def test_any_parameters_get_an_answer_or_a_typed_refusal(own, name):
    schema = METHODS[name].params.model_json_schema(by_alias=True)
    session = own.create("mock" if name == "sessions.postMessage" else "none")
    session.call("fs.write", path="f", content="text")
    harmless = [field for field in schema["properties"] if field not in REACH_OUTSIDE | COMMANDS] or ["unknown"]
    faults = st.dictionaries(st.sampled_from(harmless), JSON, min_size=1, max_size=1)

    @seeded(150 if name == "sessions.create" else 10 * min(len(harmless), 8))
    @given(params=shaped_like(schema, schema), fault=st.just({}) | faults, anything=st.none() | JSON)
    def check(params, fault, anything):
        if "sessionId" in schema["properties"]:
            params["sessionId"] = session.id
        if name == "sessions.create":
            params["kind"] = "mock" if "prompt" in params or "options" in params else "none"
        if name == "daemon.stop":
            params["unknown"] = 1  # so that it is refused
        for sent in [params | fault, *([anything] if anything else [])]:
            with own.connect() as wire:
                wire.socket.sendall(encode({"jsonrpc": "2.0", "id": 1, "method": name, "params": sent}) + b"\n")
                reply = wire.receive()
            if "error" in reply:
                assert RpcError(reply["error"]).type != "internal", reply
            elif name == "sessions.create":
                own.call("sessions.delete", sessionId=reply["result"]["sessionId"])
            else:
                METHODS[name].result.from_wire(reply["result"])

    check()
    own.delete_created()
    own.created.clear()
