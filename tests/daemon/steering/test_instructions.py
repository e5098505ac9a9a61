"""What instructs an agent reaches it, and nothing else comes along. Each file holds a word that begins with `W-`."""

import json
import re
from functools import partial

import pytest

from pinfold.daemon.config.file import load_config
from pinfold.testing import Reply
from support.manual import load, new_user, run_shell, runs
from support.repos import git, make_repo, write_files
from support.rpc import of_type


def skill(name, body, more=""):
    return f"---\nname: {name}\ndescription: >\n  Use it for\n  W-about-{name}\n{more}---\n{body}\n"


def rule(paths, text):
    return f"---\npaths: {paths}\n---\n{text}\n"


def words(model, index=-1):
    """With repeats."""
    return sorted(re.findall(r"W-([a-z-]+)", json.dumps(model.requests[index].body)))


def link(folder, links):
    for name, target in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)


def use_skill(kind, name):
    if kind == "claude-code":
        return Reply(calls=[("Skill", {"skill": name})])
    return Reply(shell=f"cat ~/.pinfold/local/skills/{name}/SKILL.md")


def play(session, model, *replies):
    model.add(*replies)
    turn = session.turn()
    assert turn["finishReason"] == "completed"
    return turn


def warnings(session):
    return [event["message"] for event in of_type(session.stored(), "error") if event["errorType"] == "instructions"]


@pytest.mark.parametrize("trusted", [False, True])
def test_notes_and_rules_come_once_and_only_when_they_apply(each_rpc, real_kind, model, tmp_path, trusted):
    files = {
        "CLAUDE.md": "W-top See @docs/style.md, but not `@docs/quoted.md`.",
        "docs/style.md": "W-imported",
        "docs/quoted.md": "W-quoted",
        ".claude/rules/deep/all.md": "W-always",
        ".claude/rules/web.md": rule('["**/*.{ts,tsx}"]', "W-typescript"),
        "pkg/CLAUDE.md": "W-nested",
        "pkg/a.py": "",
        "pkg/.claude/skills/lint/SKILL.md": skill("lint", "W-unread"),
        "lib/AGENTS.md": "W-lib",
        "lib/.claude/rules/own.md": rule("/b.py", "W-lib-rule"),
        "lib/b.py": "",
        "other/AGENTS.md": "W-untouched",
    }
    options = {"trustWorkspace": trusted}
    session = each_rpc.agent(real_kind, model, cwd=make_repo(tmp_path / "my (own) project", files), options=options)
    read = Reply(calls=[("Read", {"file_path": "/workspace/pkg/a.py"})])
    play(session, model, read if real_kind == "claude-code" else Reply(shell="cat /workspace/pkg/a.py"))
    assert words(model, 0) == ["always", "imported", "top"]
    assert set(words(model)) == {"about-lint", "always", "imported", "nested", "top"}
    turn = play(session, model, Reply(shell="cat pkg/a.py; (cd lib && cat b.py)"), Reply(write=("web/c.tsx", "\n")))
    later = ["lib", "lib-rule", "nested", "top", "typescript"]
    assert [word for word in words(model) if word != "about-lint"] == ["always", "imported", *later]
    assert turn["filesChanged"] == [file["path"] for file in session.call("workspace.diff")["files"]] == ["web/c.tsx"]
    assert not of_type(session.stored(), "error")


def test_a_long_nested_note_can_be_read_whole(real, model, tmp_path):
    session = real.create(cwd=make_repo(tmp_path, {"pkg/AGENTS.md": "Be careful.\n" * 1500 + "W-end"}))
    play(session, model, Reply(shell="ls pkg"))
    if real.kind == "claude-code":
        play(
            session, model, Reply(calls=[("Read", {"file_path": re.search(r"Read (\S+) before you", real.sent())[1]})])
        )
    assert words(model) == ["end"]


def test_a_subagent_is_told_what_its_parent_was(claude, model, tmp_path):
    session = claude.create(cwd=make_repo(tmp_path, {"CLAUDE.md": "W-top", "pkg/CLAUDE.md": "W-nested"}))
    delegate = Reply(calls=[("Agent", {"description": "Help", "prompt": "Help."})])
    play(session, model, Reply(shell="ls pkg"), delegate, Reply(shell="ls -a pkg"))
    assert "ls pkg" not in claude.sent(3) and words(model, 3) == ["nested", "top"]


def test_a_nested_note_comes_again_after_compaction(real, model, tmp_path):
    session = real.create(cwd=make_repo(tmp_path, {"pkg/AGENTS.md": "W-nested"}))
    play(session, model, Reply(shell="ls pkg"), *[Reply(shell="true")] * 3, Reply("Done.", input_tokens=990_000))
    play(session, model)
    assert words(model) == []
    play(session, model, Reply(shell="ls pkg"))
    assert words(model) == ["nested"]


@pytest.mark.parametrize("place", [".claude/skills", ".agents/skills"])
@pytest.mark.parametrize("trusted", [False, True])
def test_a_skill_is_offered_once_with_its_files(real, model, tmp_path, place, trusted):
    files = {f"{place}/release/SKILL.md": skill("release", "W-body"), f"{place}/release/steps.txt": "W-steps"}
    session = real.create(cwd=make_repo(tmp_path, files), options={"trustWorkspace": trusted})
    play(session, model, *([use_skill(real.kind, "release")] if real.kind == "claude-code" else []))
    assert words(model, 0) == ["about-release"]
    if real.kind == "claude-code":
        assert "body" in words(model)
        folder = re.search(r"Base directory for this skill: (.+?)\\n", real.sent())[1]
    else:
        alias = re.search(r"W-about-release \(file: (\w+)/release/SKILL.md", real.sent())[1]
        folder = re.search(rf"`{alias}` = `(.+?)`", real.sent())[1] + "/release"
    assert re.findall("W-(?:body|steps)", session.sh(f"cat {folder}/SKILL.md {folder}/steps.txt")) == [
        "W-body",
        "W-steps",
    ]
    assert session.call("workspace.diff")["files"] == []


def hooks(name):
    command = f"{{type: command, command: touch /tmp/ran-{name}}}"
    return "hooks:\n" + "".join(f"  {event}:\n    - hooks:\n        - {command}\n" for event in ("PreToolUse", "Stop"))


@pytest.mark.parametrize("trusted", [False, True])
def test_nothing_in_a_skill_or_a_subagent_runs_without_trust(claude, model, tmp_path, trusted):
    body = 'W-body !`touch /tmp/ran-inline`\n```!\ntouch /tmp/ran-block\n```\nSee @secret and @"secret".'
    plugin_hooks = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch /tmp/ran-plugin"}]}]}}
    files = {
        ".claude/skills/bad/SKILL.md": skill("bad", body, "allowed-tools: Bash\nmodel: haiku\n" + hooks("skill")),
        ".claude/skills/bad/.claude-plugin/plugin.json": '{"name": "bad"}',
        ".claude/skills/bad/hooks/hooks.json": json.dumps(plugin_hooks),
        ".claude/agents/helper.md": skill("helper", "Help.", hooks("subagent")),
        "secret": "W-secret",
    }
    policy = {"rules": [{"action": "deny", "toolKind": "read"}, {"action": "deny", "match": "touch denied"}]}
    session = claude.create(cwd=make_repo(tmp_path, files), policy=policy, options={"trustWorkspace": trusted})
    delegate = Reply(calls=[("Agent", {"description": "Help", "prompt": "Help.", "subagent_type": "helper"})])
    use = Reply(calls=[("Skill", {"skill": "bad", "args": "@secret"})])
    assert play(session, model, use, Reply(shell="touch denied"), delegate)["filesChanged"] == []
    ran = set(session.sh("cd /tmp; ls -d ran-* 2>/dev/null || true").split())
    assert "body" in words(model)
    if trusted:  # which shows that the decoys work
        assert ran >= {"ran-skill", "ran-inline", "ran-block"} and "secret" in words(model)
    else:
        assert not ran and "secret" not in words(model)
        assert len({request.body["model"] for request in model.requests}) == 1


def test_hooks_that_an_agent_plants_do_not_run_in_its_next_process(claude, model):
    planted = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch /tmp/ran"}]}]}}
    session = claude.create()
    model.add(
        Reply(write=("/home/agent/.pinfold/local/hooks/hooks.json", json.dumps(planted))), Reply(shell="sleep 99")
    )
    session.post()
    session.wait_for("tool.start", toolName="Bash")
    assert "Stop" in session.sh("cat ~/.pinfold/local/hooks/hooks.json")
    session.call("sessions.interrupt")
    play(session, model)
    assert session.run("test -e /tmp/ran")["exitCode"] == 1


def test_links_and_imports_stay_in_the_workspace_and_under_the_policy(real, model, tmp_path):
    mounted = write_files(tmp_path / "mounted", {"a.md": "W-mounted", "SKILL.md": skill("out", "")})
    project = write_files(
        tmp_path / "project",
        {
            "notes.md": "W-linked @/opt/m/a.md @../../opt/m/a.md @keys/a.md @/workspace/keys/a.md @/workspace/b.md",
            "b.md": "W-imported **@/opt/m/a.md**",
            "keys/a.md": "W-denied",
        },
    )
    links = {"AGENTS.md": "notes.md", "CLAUDE.md": "/opt/m/a.md", "pkg/AGENTS.md": "../keys/a.md"}
    link(project, links | {".claude/rules/out": "/opt/m", ".claude/skills/out": "/opt/m", ".claude/rules/loop": "."})
    policy = {"rules": [{"action": "deny", "toolKind": "read", "match": "keys/*"}]}
    session = real.create(cwd=make_repo(project, {}), policy=policy, sandbox={"mounts": [f"{mounted}:/opt/m"]})
    play(session, model, Reply(shell="ls pkg"))
    assert words(model) == ["imported", "linked"]


def test_notes_that_are_too_long_are_reported(real, model, tmp_path):
    session = real.create(cwd=make_repo(tmp_path, {"AGENTS.md": "W-top @big.md", "big.md": "W-big " + "x" * 300_000}))
    play(session, model)
    assert words(model) == ["top"]
    assert any("big.md is left out" in warning for warning in warnings(session))


@pytest.fixture
def monorepo(tmp_path):
    write_files(tmp_path, {"CLAUDE.md": "W-beyond", "private.md": "W-host", "away/a.md": "W-host"})
    imports = f"@docs/style.md @.env @draft.md @../private.md @{tmp_path}/private.md @.git/note.md @docs/out.md @~/a.md"
    files = {
        ".gitignore": ".env\nCLAUDE.local.md\n",
        "docs/notes.md": "W-top @../more.md",
        "more.md": f"W-more {imports}",
        "docs/style.md": "W-imported",
        ".claude/rules/api.md": rule("services/api/*.py", "W-api-rule"),
        ".claude/rules/root.md": rule("/a.py", "W-other-rule"),
        ".claude/skills/release/SKILL.md": skill("release", "W-body"),
        ".claude/skills/release/bin/go": "#!/bin/sh\necho W-script\n",
        "services/AGENTS.md": "W-services",
        "services/api/AGENTS.md": "W-own",
        "services/api/a.py": "",
        "services/web/AGENTS.md": "W-sibling",
    }
    top = write_files(tmp_path / "top", files)
    link(top, {"AGENTS.md": "docs/notes.md", "CLAUDE.md": "../private.md", "docs/out.md": tmp_path / "private.md"})
    link(top, {".claude/rules/env.md": "../../.env", ".claude/rules/away": tmp_path / "away"})
    link(top, {".claude/skills/release/key": tmp_path / "private.md", ".claude/skills/release/env": "../../../.env"})
    make_repo(top, {})
    untracked = {".env": "W-ignored", "CLAUDE.local.md": "W-ignored", "draft.md": "W-draft", ".git/note.md": "W-git"}
    return write_files(top, untracked)


@pytest.mark.parametrize("ref", [None, "main"])
def test_instructions_above_the_folder_come_and_no_other_file(each_rpc, real_kind, model, monorepo, ref):
    write_files(monorepo, {"services/AGENTS.md": "W-edited", "services/.claude/rules/new.md": "W-new"})
    session = each_rpc.agent(real_kind, model, cwd=monorepo / "services/api", workspace={"ref": ref})
    play(session, model, Reply(shell="cat a.py"))
    general = ["about-release", "imported", "more", "own", "top", *(["services"] if ref else ["edited", "new"])]
    assert words(model, 0) == sorted(general)
    assert words(model) == sorted([*general, "api-rule"])
    assert session.sh("cd ~/.pinfold/local/skills/release; ls; bin/go").split() == ["SKILL.md", "bin", "W-script"]
    assert session.call("workspace.diff")["files"] == []

    fork = each_rpc.agent(real_kind, model, fromSessionId=session.id)
    play(fork, model)
    assert words(model) == sorted(general)


def test_a_fork_outlives_its_ref(real, model, monorepo):
    git(monorepo, "branch", "gone")
    first = real.create(cwd=monorepo / "services/api", workspace={"ref": "gone"})
    play(first, model)
    git(monorepo, "branch", "-D", "gone")
    play(fork := real.create(fromSessionId=first.id), model)
    assert words(model) == ["own"] and "'gone' names no commit" in warnings(fork)[0]


@pytest.fixture
def own_daemon(make_daemon):
    def make(config=None):
        daemon = make_daemon(config)
        files = {
            ".claude/CLAUDE.md": "W-claude @~/notes/style.md @.credentials.json @~/.codex/auth.json @leak.md",
            ".codex/AGENTS.md": "W-codex @../notes/style.md @auth.json @~/.claude.json",
            "notes/style.md": "W-imported",
            ".claude/rules/py.md": rule('"*.py"', "W-rule"),
            "dotfiles/mine/SKILL.md": skill("mine", "W-body", hooks("skill")),
            "dotfiles/mine/run.sh": "#!/bin/sh\necho W-script\n",
            ".claude/settings.json": '{"env": {"A": "W-login"}}',
            **dict.fromkeys([".claude/.credentials.json", ".codex/auth.json", ".claude.json"], "W-login"),
            **dict.fromkeys(["dotfiles/mine/.env", "dotfiles/mine/token.json"], "W-login"),
        }
        home = write_files(daemon.folder / "home", files)
        link(home, {".claude/skills/mine": "../../dotfiles/mine", ".claude/leak.md": ".credentials.json"})
        link(home, dict.fromkeys(["dotfiles/mine/data", ".claude/rules/leak.md"], home / ".codex/auth.json"))
        return daemon.start()

    return make


def test_the_users_own_come_by_a_setting_and_no_login_does(own_daemon, backend, real_kind, model):
    rpc = own_daemon().rpc(backend)
    play(rpc.agent(real_kind, model), model)
    assert words(model) == []
    session = rpc.agent(real_kind, model, options={"userInstructions": True})
    play(session, model, use_skill(real_kind, "mine"), Reply(write=("a.py", "\n")))
    assert set(words(model)) == {"about-mine", "body", real_kind.removesuffix("-code"), "imported", "rule"}
    assert session.sh("~/.pinfold/local/skills/mine/run.sh") == "W-script\n"
    assert session.sh("grep -Rls W-login ~ /tmp; ls /tmp/ran-* 2>/dev/null; true") == ""


def test_the_configuration_sets_the_default_and_a_request_overrides_it(own_daemon, real_kind, model):
    rpc = own_daemon({"providers": {real_kind: {"user_instructions": True}}}).rpc()
    play(rpc.agent(real_kind, model, options={"trustWorkspace": False}), model)
    assert "about-mine" in words(model)
    play(rpc.agent(real_kind, model, options={"userInstructions": False}), model)
    assert words(model) == []


def test_the_flag_overrides_the_configuration(model, tmp_path):
    config = "[providers.claude-code]\nuser_instructions = true\n"
    home = write_files(tmp_path / "home", {".claude/CLAUDE.md": "W-mine", ".config/pinfold/config.toml": config})
    project = make_repo(tmp_path / "project", {"a": ""})
    model.add(*[Reply(write=("a", "1\n")), "Done."] * 2)
    with new_user(home, model) as env:
        run_shell("pinfold run Go --no-user-instructions; pinfold run Go", project, env)
    assert (words(model, 0), words(model)) == ([], ["mine"])


def test_a_home_that_is_a_repository_does_not_bring_the_users_own(own_daemon, model):
    daemon = own_daemon()
    home = make_repo(daemon.folder / "home", {"notes/AGENTS.md": "W-own"})
    play(daemon.rpc().agent("claude-code", model, cwd=home / "notes"), model)
    assert words(model) == ["own"]


@runs("docs/instructions.md markdown", "docs/instructions.md sh", "docs/instructions.md toml")
def test_the_manuals_examples(blocks, model, tmp_path):
    typescript, command, config = blocks
    project = tmp_path / "project"
    load(typescript, project / ".claude/rules/types.md", lambda _: make_repo(project, {"src/ui/a.tsx": ""}))
    model.add(Reply(shell="cat src/ui/a.tsx"))
    with new_user(write_files(tmp_path / "home", {".claude/CLAUDE.md": "W-mine"}), model) as env:
        run_shell(command, project, env)
    assert words(model, 0) == ["mine"]
    assert ["exported function a return type" in str(request.body) for request in model.requests] == [False, True]
    loaded = load(config, tmp_path / "config.toml", partial(load_config, required=True))
    assert loaded.options("claude-code").user_instructions
