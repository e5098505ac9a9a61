"""The very tests of Claude Code and Codex, which `conftest.py` gives other agents."""

# ruff: noqa: F401
import pytest
from daemon.recovery.test_restart import test_a_real_agent_carries_on_through_a_crash_that_cuts_its_model_call
from daemon.steering.test_budgets import test_a_token_cap_ends_the_session_and_keeps_the_patch
from daemon.steering.test_client_tools import test_the_policy_judges_them_by_the_clients_name
from daemon.steering.test_forks import (
    test_a_stopped_turn_can_be_carried_on,
    test_forks_have_the_conversation_and_files_of_their_turn_and_nothing_of_each_other,
)
from daemon.steering.test_policy import (
    test_neither_an_interrupt_nor_a_stop_waits_for_an_approval,
    test_the_first_matching_rule_decides_and_the_model_is_told_why,
)
from daemon.steering.test_reasons import (
    test_a_dead_agent_is_crashed,
    test_a_lasting_error_fails_the_turn_with_no_back_off_and_no_other_model,
    test_each_refusal_of_the_model_api_has_one_reason_after_one_call,
)
from daemon.steering.test_trust import test_mcp_servers_run_in_the_sandbox_under_the_policy
from daemon.steering.test_turns import (
    test_an_interrupt_ends_only_the_running_turn_and_charges_a_cut_stream,
    test_an_interrupt_kills_all_that_the_turn_started,
    test_background_work_neither_holds_a_turn_nor_starts_one,
    test_messages_queue_in_order_and_each_turn_has_its_own_usage_and_files,
    test_output_need_not_be_an_object,
)

# Qwen Code asks for the rest of a broken reply, so its text differs. `test_programs.py` has its crash.
pytest.mark.parametrize("real_kind", ["opencode"])(
    test_a_real_agent_carries_on_through_a_crash_that_cuts_its_model_call
)
