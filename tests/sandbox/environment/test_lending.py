"""A project's ignored dependencies come with its starting files, and what is lent can be written to."""

import os

import pytest

from support.repos import fingerprint, write_files
from support.users import USERS, give

LENDS = {"hostTools": {"PATH": "/usr/bin:/bin"}}
LISTING = "cd node_modules; find . | LC_ALL=C sort; find . -type f | LC_ALL=C sort | xargs grep -H ''"
PACKAGES = {f"node_modules/{package}/{name}": f"{package}\n" for package in "abc" for name in ("index.js", "lib/x.js")}


@pytest.fixture(params=[*USERS, "copies"])
def place(request, place_of):
    return place_of(f"{request.param}-bubblewrap")


def test_dependencies_follow_the_hosts_and_can_be_removed(place):
    source = place.project({".gitignore": "node_modules\n"}, PACKAGES)
    edits = ["true", "echo new >a/index.js; rm b/lib/x.js", "rm -r c; mv a/lib a/moved; touch b/added", "true"]
    for edit in edits:
        assert os.system(f"cd '{source}/node_modules' && {edit}") == 0
        before = fingerprint(give(source, place.daemon.uid))
        session = place.rpc.create(cwd=source, sandbox=LENDS)
        assert session.sh(LISTING) == os.popen(f"cd '{source}'; {LISTING}").read()
        session.sh("mv node_modules old; rm -r old; mkdir node_modules; touch node_modules/other")
        assert (place.changed(session), fingerprint(source)) == ({}, before)


def test_build_output_never_stands_for_other_source(place):
    files = {"Makefile": "m.so: m.c\n\tcp m.c m.so\n", "m.c": "old\n", ".gitignore": "*.so\n"}
    source = place.project(files, {"m.so": "old\n"})
    os.utime(source / "m.c", (1, 1))
    first = place.rpc.create(cwd=source, sandbox={**LENDS, "setup": "make"})
    first.sh("echo new >m.c")
    assert place.rpc.create(fromSessionId=first.id, withCommits=False).sh("cat m.so") == "new\n"
    assert place.rpc.create(cwd=source, sandbox=LENDS, workspace={"ref": "HEAD"}).sh("ls") == "Makefile\nm.c\n"


def test_a_committed_pyvenv_cfg_gets_no_ignored_file_lent(place):
    source = place.project({"app/pyvenv.cfg": "", ".gitignore": "lib\n"}, {"app/lib/settings.py": "decoy"})
    assert place.rpc.create(cwd=source, sandbox=LENDS).sh("ls app") == "pyvenv.cfg\n"


def test_what_is_too_large_to_copy_is_mounted_without_its_secrets(place):
    ignored = {**PACKAGES, "node_modules/big": bytes(3 << 20), "node_modules/a/.npmrc": "decoy"}
    source = place.project({".gitignore": "node_modules\n"}, ignored | {"node_modules/.cache/bundle": "decoy"})
    before = fingerprint(source)
    first = place.rpc.create(cwd=source, sandbox={**LENDS, "diskMb": 2})
    for session in (first, place.rpc.create(fromSessionId=first.id)):
        assert session.sh("cat node_modules/a/index.js /workspace/node_modules/b/index.js") == "a\nb\n"
        assert session.run("grep -rs decoy . /workspace /opt/pinfold/layers")["stdout"] == ""
        written = session.run(
            "echo mine >node_modules/a/index.js && rm -r node_modules/b && cat node_modules/a/index.js"
        )
        assert written["stdout"] == ("mine\n" if place.has_overlays else "")
        assert place.changed(session) == {}
    assert fingerprint(source) == before


@pytest.mark.parametrize("user", USERS)
def test_what_a_set_up_does_to_a_mounted_folder_is_saved(place_of, user):
    place = place_of(f"{user}-bubblewrap")
    source = place.project({".gitignore": "node_modules\n"}, {**PACKAGES, "node_modules/big": bytes(3 << 20)})
    setup = """cat /proc/sys/kernel/random/uuid >~/run; cd node_modules
        rm -r a b/index.js; mkdir a; echo new >a/only; echo more >>c/lib/x.js"""
    look = f"cat ~/run; {LISTING}"

    def seen():
        return place.rpc.create(cwd=source, sandbox={**LENDS, "diskMb": 2, "setup": setup}).sh(f"rm */big; {look}")

    first = seen()
    assert "./a/only:new\n./b/lib/x.js:b\n./c/index.js:c\n./c/lib/x.js:c\n./c/lib/x.js:more\n" in first
    assert seen() == first
    give(write_files(source, {"node_modules/d/index.js": ""}), place.daemon.uid)
    assert seen().partition("\n")[0] != first.partition("\n")[0]
