"""docs/agents.md against the providers."""

from functools import partial

from pinfold.daemon.config.file import load_config
from pinfold.providers.registry import PROVIDERS, VENDOR_OF_KIND
from support.manual import ROOT, load, runs_each


def test_the_table_says_what_each_agent_declares():
    page, answer = (ROOT / "docs/agents.md").read_text(), {True: "yes", False: "no"}
    for kind in VENDOR_OF_KIND:
        provider, enforces = PROVIDERS[kind], PROVIDERS[kind].enforces
        cells = [f"`{kind}`", f"`{provider.binary.npm_package}`", ", ".join(provider.spoken_protocols())]
        cells += ["every call" if enforces.gated == PROVIDERS["mock"].enforces.gated else ", ".join(enforces.gated)]
        cells += [answer[enforces.tells_reason], answer[enforces.changes_arguments], enforces.repository_code]
        cells += ["if trusted" if enforces.mcp_needs_trust else answer["mcp_servers" in provider.option_names]]
        assert f"| {' | '.join(cells)} |" in page


@runs_each("docs/agents.md toml")
def test_the_example_makes_an_agent(block, tmp_path):
    config = load(block, tmp_path / "config.toml", partial(load_config, required=True))
    assert config.all_providers()["copilot"].enforces.gated == ["execute", "edit"]
    assert config.default_api("copilot") == "anthropic"
