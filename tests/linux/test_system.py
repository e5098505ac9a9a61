"""What programs expect of a Linux system, inside a sandbox."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from pinfold.sandbox.backends.bubblewrap.host_settings import without_secrets
from support.repos import make_repo, write_files

HELLO = 'class A { public static void main(String[] a) { System.out.print("ran"); } }'
COMMIT = "git commit -q --allow-empty -m x && git log -1 --format='%an <%ae>, %cn <%ce>'"


def test_the_jdk_and_maven_of_the_host_run_and_say_nothing_on_stderr(rpc):
    session = rpc.create(sandbox={"allowHosts": ["repo.test"]})
    session.call("fs.write", path="A.java", content=HELLO)
    result = session.run("javac A.java && java A && mvn -B -q --version 2>&1")
    assert (result["exitCode"], result["stderr"]) == (0, "")
    assert re.match(r"ran.*\d\.\d", result["stdout"])


def test_a_sandbox_has_a_user_and_the_usual_writable_folders(each_rpc):
    session = each_rpc.create()
    assert session.sh("echo $USER $LOGNAME") == "agent agent\n"
    if each_rpc.backend != "kubernetes":
        session.sh("cp /bin/true /var/tmp && /var/tmp/true && touch /run/a.pid /var/run/b.pid")
        assert "No space" in session.run("head -c 20M /dev/zero >/run/big")["stderr"]


def test_bubblewrap_has_the_usual_files_and_its_own_machine_id(rpc):
    first, second = rpc.create(), rpc.create()
    first.sh("$SHELL -c 'touch /var/lock/a' && df / && getent hosts $(cat /etc/hostname) && getent services http")
    assert first.sh("cat /sys/devices/system/cpu/possible") == Path("/sys/devices/system/cpu/possible").read_text()
    ids = {session.sh("cat /etc/machine-id") for session in (first, second)}
    assert len(ids) == 2 and all(re.fullmatch(r"[0-9a-f]{32}\n", each) for each in ids)


def test_var_tmp_counts_towards_the_disk_limit(rpc):
    session = rpc.create(sandbox={"diskMb": 4})
    with rpc.connect() as wire:
        wire.send(
            "processes.run", sessionId=session.id, command="for n in 1 2 3; do head -c 3M /dev/zero >/var/tmp/$n; done"
        )
        assert "diskMb" in session.events()[-1]["error"]


@pytest.mark.parametrize("target", ["/var/tmp/data", "/var/run/data", "/etc/maven", "/etc/maven/more", "/run/data"])
def test_a_mount_may_stand_where_the_system_has_something(rpc, tmp_path, target):
    write_files(tmp_path, {"f": "mounted"}).chmod(0o755)
    session = rpc.create(sandbox={"mounts": [f"{tmp_path}:{target}"]})
    assert session.sh(f"touch /var/tmp/own && cat {target}/f") == "mounted"


def test_git_has_an_identity_that_any_of_the_users_overrides(each_rpc, tmp_path):
    session = each_rpc.create(cwd=make_repo(tmp_path / "repo", {"a": ""}))
    ours = "Agent <agent@sandbox.localhost>"
    assert session.sh(COMMIT) == f"{ours}, {ours}\n"
    assert session.sh(f'env -i PATH="$PATH" sh -c "{COMMIT}"') == f"{ours}, {ours}\n"
    session.sh("git config --global user.name Ada && git config user.email ada@example.com")
    assert session.sh(COMMIT) == "Ada <ada@example.com>, Ada <ada@example.com>\n"
    by_variable = each_rpc.create(sandbox={"env": {"EMAIL": "bo@example.com", "GIT_AUTHOR_NAME": "Bo"}})
    assert by_variable.sh(f"git init -q /tmp/r; cd /tmp/r; {COMMIT}") == "Bo <bo@example.com>, Agent <bo@example.com>\n"


DECOYS = {
    "maven/settings.xml": "<settings><servers><server><password>DECOY</password></server></servers></settings>",
    "maven/toolchains.xml": "<!-- DECOY: a package's file that has been edited -->",
    "maven/notes": "DECOY",
    "pip.conf": "index-url = https://me:DECOY@index.test",
    "npmrc": "_authToken=DECOY",
    "gitconfig": "[http]\nextraHeader = DECOY",
    "environment": "A=DECOY",
    "wgetrc": "header = DECOY",
    "ssl/private/site.key": "DECOY",
    "java-0/management/jmxremote.password": "admin DECOY",
    "java-0/net.properties": "kept=1\nhttp.proxyPassword=DECOY\n# https.proxyPassword = \\\n  DECOY\n",
    "java-0/security/signer.cfg": "-----BEGIN PRIVATE KEY-----\nDECOY\n",
    "java-0/closed.properties": "a=DECOY",
    "java-0/closed/open.properties": "a=DECOY",
    "php/8.0/cli/php.ini": "kept=2\nmysqli.default_pw = DECOY\nsession.save_path = tcp://me:DECOY@cache.test\n",
}


def test_nothing_of_etc_that_may_hold_a_secret_is_shown(make_daemon, tmp_path):
    """The daemon has an /etc of its own: the machine's public part, and decoys."""
    etc = tmp_path / "etc"
    public = ["ld.so.cache", "alternatives", "passwd", "group", "nsswitch.conf", "os-release", "maven/m2.conf"]
    etc.mkdir()
    subprocess.run(["cp", "-RP", "--parents", *public, etc], cwd="/etc", check=True)
    write_files(etc, DECOYS)
    subprocess.run(["chmod", "-R", "a+rX", etc], check=True)
    (etc / "java-0/closed.properties").chmod(0o600)
    (etc / "java-0/closed").chmod(0o700)
    (etc / "java-0/link.properties").symlink_to("/etc/ssl/private/site.key")
    own_mounts = ["unshare", "--mount"] if os.geteuid() == 0 else ["unshare", "--mount", "-c", "--keep-caps"]
    drop = "" if os.geteuid() == 0 else "setpriv --inh-caps=-all --ambient-caps=-all"
    daemon = make_daemon(wrapper=[*own_mounts, "sh", "-c", f'mount --bind "$0" /etc && exec {drop} "$@"', etc])
    rpc = daemon.start().rpc()

    def shown():
        search = "grep -rs DECOY /etc /var /run /opt/pinfold/etc; grep -Rh ^kept= /etc/java-0 /etc/php; ls /etc/maven/"
        return rpc.create().run(search)["stdout"].split()

    assert sorted(shown()) == ["kept=1", "kept=2", "m2.conf"]
    earlier = rpc.created[0]
    (etc / "maven/m2.conf").chmod(0o600)
    (etc / "java-0/net.properties").write_text("kept=3\ntoken=DECOY\n")
    assert sorted(shown()) == ["kept=2", "kept=3"]
    assert "kept=1" in earlier.sh("cat /etc/java-0/net.properties"), "a running sandbox keeps its copy"
    rpc.delete_created()
    (etc / "java-0/net.properties").unlink()
    assert shown() == ["kept=2"] and len(os.listdir(daemon.state / "etc")) == 1


def test_the_settings_of_a_program_that_no_list_names_are_shown_as_they_were_shipped(rpc):
    session = rpc.create()
    path = f"/etc/python{session.sh(['python3', '-V']).split()[1].rpartition('.')[0]}/sitecustomize.py"
    assert session.sh(["cat", path]) == Path(path).read_text()
    assert session.sh("PATH=/chosen:$PATH bash -lc 'echo $PATH'").startswith("/chosen:")


@pytest.mark.parametrize(
    "line", ["keystore.type=pkcs12", "securerandom.source=file:/dev/random", "# Give a password, if asked", "passes=2"]
)
def test_a_line_that_only_speaks_of_secrets_is_kept(line):
    assert without_secrets(f"a.password=x\n{line}\n".encode()) == f"{line}\n".encode()
