import json


def statuses(ran):
    return {(check["area"], check["name"]): check["status"] for check in json.loads(ran.stdout)["checks"]}


def test_it_runs_each_real_agent_and_prints_no_key(cli):
    cli.environ["OPENAI_API_KEY"] = "made-up-key"
    ran = cli("doctor", "--json")
    assert statuses(ran).items() >= {
        (("sandbox", "bubblewrap"), "ok"),
        (("agent", "claude-code"), "ok"),
        (("agent", "codex"), "ok"),
        (("agent", "mock"), "ok"),
        (("key", "claude-code"), "missing"),
        (("key", "codex"), "ok"),
    }, ran.stdout
    assert ran.returncode == 0 and "made-up-key" not in ran.stdout.decode() + ran.stderr


def test_a_broken_agent_is_told_from_a_missing_one(cli):
    (binary := cli.folder / "claude").write_text("#!/bin/sh\necho lost my library >&2; exit 127\n")
    binary.chmod(0o755)
    (config := cli.folder / "config.toml").write_text(
        f'[providers.claude-code]\nbinary = "{binary}"\n[providers.codex]\nbinary = "{cli.folder}/absent"\n'
    )
    cli.environ["PINFOLD_CONFIG"] = str(config)
    ran = cli("doctor")
    assert ran.returncode == 1 and b"lost my library" in ran.stdout
    assert b"missing  agent    codex" in ran.stdout and ran.stdout.endswith(b"broken: claude-code.\n")


def test_no_sandbox_gives_exit_5_and_the_cure(cli):
    (bwrap := cli.folder / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    bwrap.chmod(0o755)
    cli.environ["PATH"] = f"{cli.folder}:{cli.environ['PATH']}"
    ran = cli("doctor", "--json")
    assert ran.returncode == 5 and b"AppArmor" in ran.stdout
    assert statuses(ran)["agent", "mock"] == "untried"
