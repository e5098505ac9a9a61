import re
import textwrap

from pinfold.testing import Reply
from support.manual import assert_shows, run_example, runs

ADD = ("add", {"a": 2, "b": 3})
BETWEEN = "print('\\f', end='')\n"
OPENING = [Reply(calls=[ADD]), "It is 5.", "Bees dance.", Reply("An essay.", when="Write about Bees dance.")]
OPENING_PRINTS = "add 5\nIt is 5. 1 200 stop\nAn essay.\n"
# For each of the others: the model's replies, and a pattern for all that it prints.
CASES = {
    "executor": (
        [Reply(calls=[("count_rows", {"table": "sales"})], when="table sales"), "42 rows."],
        "count_rows {'rows': 42}\n42 rows. 2\n",
    ),
    "context": ([Reply(calls=[("my_orders", {})]), Reply("Tea.", when="tea")], r"my_orders \['tea'\]\nTea.\n"),
    "images": ([Reply("Growth.", when="image/png")], "Growth.\n"),
    "stream": (['{"total": 5}'], '{"total": 5} stop total=5\n'),
    "create_runtime": (
        [Reply(calls=[("read_file", {"path": "notes.txt"})]), Reply("Found it.", when="Qubits last longer")],
        r"Found it.\nCompleted in 2 steps, \d+\.\d s\n",
    ),
    "skills": (
        [
            Reply("They differ.", when="Our clients use REST"),
            Reply(calls=[("delegate_researcher", {"task": "Weigh it"})], when="They differ."),
            "Little gain.",
            "No.",
        ],
        r"They differ.\nNo. \[\('delegate_researcher', 'Little gain.'\)\]\n",
    ),
    "mock": (
        [],
        "Revenue up 15% helper\nagent.message.start\nagent.tool.start\nagent.tool.end\nagent.message.chunk\n"
        "agent.message.complete\n",
    ),
    "bus": (["Hi."], r"agent.message.start\n(agent\.[a-z.]+\n){5}Hi.\nagent.message.complete\n"),
    "gates": (
        [Reply(calls=[ADD, ("rm", {})]), "Done."],
        r"Allow add\? \[\('add', 'agent.tool.intent'\), \('rm', 'agent.tool.rejected'\)\]\n",
    ),
    "own gate": ([], "pushing is for people\n"),
}


def program(model, *parts):
    api = model.model_api("claude-code")
    top = f"import anyio, io, sys\nsys.stdin = io.StringIO('y')\nurl, key = {api['base_url']!r}, {api['api_key']!r}\n"
    return f"{top}async def main():\n{textwrap.indent(''.join(parts), '    ')}\nanyio.run(main)"


@runs("docs/runtime/loop.md python", "docs/runtime/events.md python")
def test_the_loop_and_its_events(blocks, model, tmp_path):
    """In one process, as each would take a second to import its SDK."""
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace/notes.txt").write_text("Qubits last longer")
    (tmp_path / "chart.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    model.add(*OPENING)
    for replies, _ in CASES.values():
        model.add(*replies)
    first, *others = run_example(program(model, BETWEEN.join(blocks)), tmp_path).split("\f")
    assert first == OPENING_PRINTS
    for printed, (name, (_, pattern)) in zip(others, CASES.items(), strict=True):
        assert re.fullmatch(pattern, printed), (name, printed)


@runs("docs/runtime/agents.md python", "docs/runtime/models.md python")
def test_agents_and_models(blocks, tmp_path):
    assert run_example(BETWEEN.join(blocks), tmp_path).split("\f") == [
        "",  # these two assert
        "",
        "tool_use add {'a': 2, 'b': 3}\n100 20\nIt is 5.\n100 20\n",
        "HELLO\n",
    ]


@runs("docs/runtime/exporters.md python", "docs/runtime/exporters.md text")
def test_exporters(blocks, tmp_path):
    *examples, shown = blocks
    console, *others = run_example(BETWEEN.join(examples), tmp_path).split("\f")
    assert_shows(shown, console)
    assert others == ["execute_tool shell\ninvoke_agent mock\nsession mock\n", "Hello."]


def test_importing_the_runtime_imports_nothing_heavy_and_starts_nothing(tmp_path):
    heavy = (
        "anthropic openai google.genai mcp claude_agent_sdk opentelemetry langfuse nats genai_prices httpx jsonschema "
        "rich aiosqlite docker pinfold.daemon"
    )
    code = f"import sys, pinfold.runtime; print([name for name in {heavy!r}.split() if name in sys.modules])"
    assert run_example(code, tmp_path, {"HOME": str(tmp_path)}) == "[]\n"
    assert list(tmp_path.iterdir()) == []
