"""`pinfold image build` on the real engine. Every base is local, and so is every package source."""

import os
import uuid
from contextlib import closing

import docker
import pytest

from pinfold.cli.dispatch import work_of
from pinfold.cli.main import build_parser
from pinfold.contract.errors import InvalidParams, SandboxUnavailable
from pinfold.sandbox.backends.docker.image import DEFAULT_BASE, DEFAULT_IMAGE, build_image

COMPLETE = os.environ.get("PINFOLD_TEST_IMAGE", "pinfold-test:latest")
NO_APT_SOURCES = "rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*"
LOCAL_CURL_PACKAGE = """
dpkg --purge curl
mkdir -p /package/DEBIAN /package/usr/bin /source && cd /source
printf 'Package: curl\\nVersion: 1\\nArchitecture: all\\nMaintainer: t\\nDescription: t\\n' >/package/DEBIAN/control
printf '#!/bin/sh\\necho staged curl\\n' >/package/usr/bin/curl && chmod +x /package/usr/bin/curl
dpkg-deb --build /package curl.deb
{ cat /package/DEBIAN/control; echo Filename: ./curl.deb; echo Size: $(stat -c %s curl.deb)
  echo SHA256: $(sha256sum <curl.deb | cut -c-64); } >Packages
echo 'deb [trusted=yes] file:/source ./' >/etc/apt/sources.list
"""


@pytest.fixture
def engine():
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def name(engine):
    """Of this test's images. As a label, it also marks what a failed build leaves."""
    name = f"pinfold-test-{uuid.uuid4().hex}"
    yield name
    for tag in [tag for image in engine.api.images(name) for tag in image["RepoTags"]]:
        engine.images.remove(tag, force=True)
    for image in engine.api.images(quiet=True, filters={"label": name}):
        engine.images.remove(image, force=True)


@pytest.fixture
def new_tag(name):
    return lambda: f"{name}:{uuid.uuid4().hex}"


@pytest.fixture
def derive(engine, name, new_tag):
    """The complete image after a script, with a user that is not root."""

    def make(script):
        command = ["sh", "-ec", f"{NO_APT_SOURCES}\n{script}"]
        container = engine.containers.create(COMPLETE, command, network_mode="none", user="0", labels=[name])
        try:
            container.start()
            assert container.wait()["StatusCode"] == 0, container.logs()
            return container.commit(*new_tag().split(":"), changes="USER 1000").tags[0]
        finally:
            container.remove(force=True)

    return make


def program(name, body):
    return f"cat >/usr/local/bin/{name} <<'END'\n#!/bin/sh\n{body}\nEND\nchmod +x /usr/local/bin/{name}\n"


def run(engine, image, script):
    return engine.containers.run(image, ["sh", "-c", script], network_mode="none", remove=True).decode()


def parse(*arguments):
    return build_parser()[0].parse_args(["image", "build", *arguments])


def test_a_complete_base_gets_nothing_added(engine, new_tag, capfd):
    args = parse("--from", COMPLETE, "--tag", tag := new_tag())
    assert work_of(args.run)(args) == 0
    printed = capfd.readouterr()
    assert printed.out == f"{tag}\n"
    assert printed.err == f"Building {tag} from {COMPLETE}.\nThe base has everything that a sandbox needs.\n"
    files = "find / -xdev -type f | sort | sha256sum"
    assert run(engine, tag, files) == run(engine, COMPLETE, files)


def test_the_help_names_the_defaults(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        parse("--help")
    shown = capsys.readouterr().out
    assert DEFAULT_BASE in shown and DEFAULT_IMAGE in shown


def test_apt_adds_only_what_is_missing(engine, derive, new_tag):
    lines = []
    build_image(derive(LOCAL_CURL_PACKAGE), tag := new_tag(), lines.append)
    assert "Adding curl." in lines
    assert run(engine, tag, "curl") == "staged curl\n"


@pytest.mark.parametrize(
    ("manager", "calls"), [("apk", "add --no-cache git procps\n"), ("dnf", "install -y git procps-ng\nclean all\n")]
)
def test_other_package_managers_get_their_own_package_names(engine, derive, new_tag, manager, calls):
    base = derive("rm /usr/bin/apt-get /usr/bin/git $(which ps)\n" + program(manager, 'echo "$@" >>/calls'))
    build_image(base, tag := new_tag(), print)
    assert run(engine, tag, "cat /calls") == calls


def test_musl_gets_a_warning(derive, new_tag):
    lines = []
    build_image(derive(program("ldd", "echo 'musl libc (x86_64)' >&2; exit 1")), new_tag(), lines.append)
    assert "claude needs glibc" in lines[-1]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("rm /usr/bin/git /usr/bin/apt-get", "lacks git, and has no apt-get, apk or dnf"),
        ("dpkg --purge curl", "Could not install curl. Check that a build can reach"),
        (program("python3", r"printf 'Python 3.6 \033]0;title\007'; exit 1"), "Python 3.9 or later"),
    ],
    ids=["no package manager", "no package source", "old Python"],
)
def test_an_unfit_base_fails_with_its_cause_in_plain_text(engine, derive, new_tag, script, cause):
    with pytest.raises(SandboxUnavailable, match=cause) as caught:
        build_image(derive(script), tag := new_tag(), print)
    assert str(caught.value).replace("\n", "").isprintable()
    assert engine.api.images(tag) == []


def test_a_base_with_no_shell_is_refused(new_tag):
    with pytest.raises(SandboxUnavailable, match="must be a Linux image with /bin/sh"):
        build_image("scratch", new_tag(), print)


def test_a_tag_that_docker_refuses_is_reported():
    with pytest.raises(SandboxUnavailable, match="check both names"):
        build_image(COMPLETE, "Upper:a:b", print)


@pytest.mark.parametrize("text", ["", "a\nRUN true", "a\n", "a AS b", "--platform=x", "$BASE", "a\\"])
def test_a_name_cannot_become_an_instruction(text):
    for base, tag in ((text, "tag"), (COMPLETE, text)):
        with pytest.raises(InvalidParams, match="is not the name of an image"):
            build_image(base, tag, print)


def test_no_engine_names_the_cure(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(SandboxUnavailable, match="start it or set DOCKER_HOST"):
        build_image(COMPLETE, "tag", print)
