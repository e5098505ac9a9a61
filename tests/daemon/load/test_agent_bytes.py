"""tests/providers damages the values of an agent's lines. This damages their bytes, on the daemon's way in."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.daemon.state import agent_lines
from pinfold.daemon.state.records import AgentProcess
from pinfold.providers.registry import PROVIDERS
from support.agent_lines import SETUP, TASK

DAMAGE = st.sampled_from([b"\n", b"\r\n", b"\\ud83d", b"\xff", b"1e999", b"NaN", b"[" * 2000]) | st.binary(max_size=3)


def read(kind, parts):
    process, outputs = AgentProcess(kind=kind, generation=1, provider=PROVIDERS[kind]()), []
    unfinished = bytearray()
    for part in parts:
        for of_line in agent_lines.read(process, SETUP, unfinished, part):
            outputs += of_line
        process.model_dump_json()  # a commit may come between any two
    return [repr(getattr(each, "raw", type(each))) for each in outputs], process.model_dump_json(warnings="error")


@pytest.mark.parametrize("kind", ["claude-code", "codex"])
@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(damage=st.lists(st.tuples(st.integers(0, 2500), DAMAGE), max_size=6), size=st.integers(1, 500))
async def test_damaged_output_reads_the_same_however_it_is_split(kind, damage, size):
    data = "\n".join(map(json.dumps, TASK[kind])).encode()
    for place, inserted in damage:
        data = data[:place] + inserted + data[place:]
    data += b"\n"
    outputs, state = read(kind, [data])
    assert json.loads(state)["stdout_offset"] == len(data)
    assert read(kind, [data[start : start + size] for start in range(0, len(data), size)]) == (outputs, state)
