import json
import os

from support.manual import run_example, run_shell, runs_each


@runs_each("docs/python.md python")
def test_the_examples_run(block, tmp_path):
    assert "agent.turn.completed" in run_example(block, tmp_path)


@runs_each("docs/protocol.md sh")
def test_the_protocols_example_gets_an_answer(block, shared_socket, tmp_path):
    ran = run_shell(block, tmp_path, {**os.environ, "PINFOLD_SOCKET": str(shared_socket)})
    assert json.loads(ran.stdout)["result"]["protocol"] == 1
