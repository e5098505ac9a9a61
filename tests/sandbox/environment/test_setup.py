"""A set-up runs once for as long as nothing that bears on it changes, and its secrets go nowhere."""

import base64
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pinfold.sandbox.guest.snapshots.manifest import seconds_to_settle
from pinfold.sandbox.setup.saved import MAX_AGE_SECONDS
from support.repos import write_files
from support.rpc import eventually, of_type, refused
from support.users import give

MARK = "cat /proc/sys/kernel/random/uuid >~/run"
FILES = {"lock": "1\n", "src/a": "1\n", "conf/one": "1\n", "stale/old": "", ".gitignore": "deps\n"}
SECRET = "made-up-token-5f0c2a91"


def run_of(session):
    return session.sh("cat ~/run")


def test_what_it_leaves_reaches_later_sessions_and_forks_whole(place):
    setup = f"""{MARK}
        mkdir -p deps/pkg ~/.private; cp lock deps/pkg/made; ln -s pkg deps/link
        chmod 555 deps/pkg; chmod 700 ~/.private
        echo generated >new; echo changed >>conf/one; rm -r stale; echo scratch >/tmp/file
        export TOOL="$PWD/deps"; PATH=/first:$PATH; unset LANG"""
    look = "cat deps/link/made new conf/one /tmp/file; stat -c %a deps/pkg ~/.private; ls; echo $TOOL ${PATH%%:*} $LANG"
    source = place.project(FILES)
    first = place.rpc.create(cwd=source, sandbox={"setup": setup})
    expected = f"1\ngenerated\n1\nchanged\nscratch\n555\n700\nconf\ndeps\nlock\nnew\nsrc\n{source}/deps /first\n"
    assert first.sh(look) == expected
    (source / "src/a").write_text("2\n")
    later = place.rpc.create(cwd=source, sandbox={"setup": setup})
    later.sh("echo 3 >src/a; echo 4 >src/b; cp new copy; mv copy new")
    fork = place.rpc.create(fromSessionId=later.id)
    for session in (later, fork):
        assert (run_of(session), session.sh(look)) == (run_of(first), expected)
        assert place.changed(session) == {"src/a": "modified", "src/b": "added"}
    assert place.changed(first) == {}


@pytest.mark.parametrize(
    ("setup", "change", "runs_again"),
    [
        ("cat lock", "echo 2 >lock", True),
        ("cat lock", "rm lock; echo 1 >lock", False),
        ("cat lock", "chmod +x lock", True),
        ("cat lock", "echo 2 >src/a; echo new >notes.md; mkdir more; echo new >more/file", False),
        ("cat lock", "echo setting >.toolrc", True),
        ("cat conf/*", "echo 2 >conf/two", True),
        ("ls conf", "echo 2 >conf/one", False),
        ("ls conf", "rm conf/one; touch conf/other", True),
        ("test -e extra || true", "touch extra", True),
        ("test -e src/extra-$(uname) || true", "touch src/extra-Linux", True),
        ("for n in a b; do test -e src/$n.patch || true; done", "touch src/b.patch", True),
        ('test -e "src/${UNSET:-b}_hook" || true', "touch src/b_hook", True),
        ("test -e src/extra-$(uname).patch || true", "touch src/other.py", False),
        ("python3 -I build.py", "touch src/one.plug", True),
        ("python3 -I build.py", "touch src/hook_two", True),
        ("python3 -I build.py", "touch src/other.py", False),
        ("python3 -I look.py", "touch src/plugin", True),
        ("python3 -I look.py", "touch src/other", False),
        ("cat package.json", "touch src/hook", True),
        ("cat package.json", "touch src/index.js", False),
        ("test src/a -nt lock || true", "echo 2 >src/a", True),
        ("echo mine >src/made", "echo theirs >src/made", True),
        ("rm -r stale", "mkdir -p stale; echo new >stale/new", True),
        ("cat link", "ln -sf src/a link", True),
        ("cat /workspace/lock", "echo 2 >lock", True),
    ],
)
@pytest.mark.parametrize("by", ["agent", "user"])
def test_it_runs_again_only_if_what_it_touched_has_changed(one_place, setup, change, runs_again, by):
    package = '{"main": "index.js", "scripts": {"postinstall": "test -e src/hook"}}'
    build = "from os.path import exists\nfor n in 'one', 'two': exists(f'src/{n}.plug'), exists('src/hook_' + n)"
    scripts = {"look.py": "import os; os.path.exists('src/plugin')", "build.py": build, "package.json": package}
    place, source = one_place, one_place.project(FILES | scripts)
    (source / "link").symlink_to("lock")
    sandbox = {"setup": f"{MARK}; {setup}"}
    first = place.rpc.create(cwd=source, sandbox=sandbox)
    first.sh(change if by == "agent" else "true")
    if by == "user":
        assert os.system(f"cd '{source}' && {change}") == 0
    second = place.rpc.create(**{"cwd": source} if by == "user" else {"fromSessionId": first.id}, sandbox=sandbox)
    assert (run_of(second) != run_of(first)) == runs_again


def test_it_runs_again_for_a_new_file_that_an_ignored_makefile_names(one_place):
    source = one_place.project(FILES | {".gitignore": "Makefile\n"})
    write_files(source, {"Makefile": "all:\n\t-test -e src/plugin\n"})
    eventually(lambda: not seconds_to_settle((source / "Makefile").stat().st_ctime_ns))  # or it counts as changed
    settings = {"cwd": source, "workspace": {"include": ["Makefile"]}, "sandbox": {"setup": f"{MARK}; cat Makefile"}}
    first = run_of(one_place.rpc.create(**settings))
    write_files(source, {"src/other": ""})
    assert run_of(one_place.rpc.create(**settings)) == first
    write_files(source, {"src/plugin": ""})
    assert run_of(one_place.rpc.create(**settings)) != first


def test_its_command_variables_mounts_and_age_count_too(one_place):
    place, source, data = one_place, one_place.project(FILES), one_place.folder({"file": "1"})
    data.chmod(0o755)

    def run(**more):
        return run_of(place.rpc.create(cwd=source, sandbox={"setup": MARK, "mounts": [f"{data}:/data"], **more}))

    seen = [run()]
    assert run() == seen[0]
    seen += [run(setup=f"{MARK}; true"), run(env={"A": "1"}), run(setupAllowHosts=["example.invalid"])]
    seen += [run(setupCache=False), run()]
    write_files(data, {"file": "22"})
    seen.append(run())
    for record in place.daemon.state.glob("cache/*/setup-*/record.json"):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"made_at": time.time() - MAX_AGE_SECONDS}))
    seen.append(run())
    assert len(set(seen)) == len(seen)


def test_sessions_that_start_together_run_it_once(one_place):
    source = one_place.project(FILES)
    sessions = [one_place.rpc.create(cwd=source, sandbox={"setup": f"{MARK}; sleep 0.3"}) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(run_of, sessions))) == 1


def test_a_run_on_an_agents_changes_is_not_saved(one_place):
    source, sandbox = one_place.project(FILES), {"setup": f"{MARK}; cat lock"}
    first = one_place.rpc.create(cwd=source, sandbox=sandbox)
    first.sh("echo 2 >lock")
    on_changes = run_of(one_place.rpc.create(fromSessionId=first.id))
    (source / "lock").write_text("2\n")
    assert run_of(one_place.rpc.create(cwd=source, sandbox=sandbox)) != on_changes


def test_one_that_leaves_a_service_runs_each_time(one_place):
    source, sandbox = one_place.project(FILES), {"setup": f"{MARK}; sleep 600 & export PORT=1; exit 0"}
    first, second = (one_place.rpc.create(cwd=source, sandbox=sandbox) for _ in range(2))
    assert run_of(first) != run_of(second)
    for session in (first, second):
        assert session.processes("sleep 600")
        assert session.sh("echo $PORT") == "1\n"
        assert any(
            "leaves sleep running" in event["message"] for event in of_type(session.stored(), "session.progress")
        )


def holds_secret(folder):
    found = (SECRET.encode(), base64.b64encode(f"user:{SECRET}".encode())[8:-4])
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if any(map(path.read_bytes().__contains__, found))]


def test_a_secret_serves_the_set_up_and_is_nowhere_afterwards(place):
    setup = """echo ${#TOKEN} >~/length; echo "token=$TOKEN" >~/.toolrc; mkdir deps
        printf user:$TOKEN | base64 >deps/auth
        chmod 400 deps/auth; echo $TOKEN >/tmp/log; export URL=https://$TOKEN@example.invalid KEPT=1; cat lock"""
    sandbox, source = {"setup": setup, "setupSecrets": {"TOKEN": SECRET}}, place.project(FILES)
    look = "cat ~/length ~/.toolrc; echo $TOKEN$URL$KEPT"
    first, second = (place.rpc.create(cwd=source, sandbox=sandbox) for _ in range(2))
    for session in (first, second):
        assert session.sh(look) == f"{len(SECRET)}\ntoken={'*' * len(SECRET)}\n1\n"
    warnings = [event["message"] for session in (first, second) for event in of_type(session.stored(), "error")]
    assert any("/.toolrc" in message for message in warnings)
    first.sh("echo 2 >lock")
    assert place.rpc.create(fromSessionId=first.id, sandbox=sandbox).sh("cat ~/length") == "0\n"
    assert holds_secret(place.daemon.folder) == []


@pytest.mark.parametrize(
    ("ending", "cause"), [("echo $TOKEN; false", "exited with 1: ***"), ("sleep 600 &", "leaves sleep running")]
)
def test_a_set_up_with_a_secret_that_fails_or_leaves_a_service_leaves_no_trace(one_place, ending, cause):
    sandbox = {"setup": f"echo $TOKEN | tee file >~/file; {ending}", "setupSecrets": {"TOKEN": SECRET}}
    session = one_place.rpc.create(cwd=give(one_place.project(FILES), one_place.daemon.uid), sandbox=sandbox)
    assert cause in session.wait_for("session.ended")["error"]
    with refused("not_found"):
        session.read("file")
    eventually(lambda: not holds_secret(one_place.daemon.folder))


def test_a_secret_is_blanked_in_the_folders_that_are_not_saved_too(place):
    files = "/dev/shm/file /run/file /var/tmp/file"
    sandbox = {"setup": f"echo $TOKEN | tee {files} >/dev/null || true", "setupSecrets": {"TOKEN": SECRET}}
    source = place.project(FILES)
    for _ in range(2):
        found = place.rpc.create(cwd=source, sandbox=sandbox).run(f"cat {files}")["stdout"]
        assert set(found.split()) == {"*" * len(SECRET)} and len(found.split()) >= 2


def test_secrets_that_cannot_be_kept_are_refused(one_place):
    with refused("invalid_params", "PIN has under 6 characters"):
        one_place.rpc.create(sandbox={"setup": "true", "setupSecrets": {"PIN": "1234"}})
    with refused("invalid_params", "need a copy"):
        sandbox = {"setup": "true", "setupSecrets": {"TOKEN": SECRET}}
        one_place.rpc.create(cwd=one_place.project(FILES), workspace={"mode": "direct"}, sandbox=sandbox)
