"""The manual's configuration files, through the daemon's loader."""

from functools import partial

from pinfold.daemon.config.file import load_config
from pinfold.daemon.config.settings import Config
from support.manual import load, runs, runs_each
from support.repos import write_files

LOADER = partial(load_config, required=True)


@runs_each("docs/configuration.md toml")
def test_the_whole_example_shows_the_real_defaults(block, tmp_path):
    write_files(tmp_path, {"anthropic.key": "made-up\n"})
    config = load(block, tmp_path / "config.toml", LOADER)
    assert config.model_api("anthropic").api_key == "made-up"
    for name in ("max_sessions", "max_queued_sessions", "max_log_mb", "retention"):
        assert getattr(config, name) == getattr(Config(), name)


@runs("docs/security.md toml", "docs/steering.md toml")
def test_host_lists_prices_and_keys(blocks, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write_files(tmp_path, {"keys/anthropic": "first\n", "home/.secrets/openai": "second\n"})
    hosts, prices, keys = (load(block, tmp_path / "config.toml", LOADER) for block in blocks)
    assert "pypi.org" in hosts.host_lists["python"]
    assert (prices.prices["my-model"].input, prices.prices["my-model"].output) == (3, 15)
    assert [keys.model_api(vendor).api_key for vendor in ("anthropic", "openai")] == ["first", "second"]
