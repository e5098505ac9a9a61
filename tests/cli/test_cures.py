import pytest

from pinfold.cli.render.cures import explain, flags_for
from pinfold.contract.errors import CURES, Problem

WITHOUT_A_FLAG = {"budget.pool", "budget.tokens"}


@pytest.mark.parametrize("cure", sorted(CURES.keys() - WITHOUT_A_FLAG))
def test_a_cure_is_told_as_a_flag_or_a_command_and_the_cause_is_left_alone(cure):
    problem = Problem("no file '{a}; fs.list'", cure, ("x",))
    text = explain(str(problem), problem)
    advice = text.removeprefix(problem.cause)
    assert advice != text and (" -" in advice or "`pinfold " in advice)


def test_a_cure_from_a_later_daemon_is_told_in_that_daemons_words():
    assert explain("it broke; set 'future'", Problem("it broke", "future")) == "it broke; set 'future'"


def test_values_are_quoted_for_a_shell():
    flags = flags_for(Problem("blocked", "sandbox.allowHosts", ("[fd00::5]:81", "a b")))
    assert flags == "--allow-host '[fd00::5]:81' --allow-host 'a b'"
