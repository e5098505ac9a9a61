import pytest

from support.manual import examples, run_example


@pytest.mark.parametrize("example", examples("python.md"), ids=lambda _: "example")
def test_the_examples_run(example, tmp_path):
    assert "agent.turn.completed" in run_example(example, tmp_path)
