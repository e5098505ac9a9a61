"""What `filesystem` leaves alone."""

import pytest

from pinfold.runtime import ConfigError, filesystem
from support.repos import write_files

KEY = "-----BEGIN PRIVATE KEY-----\n" + "made up " * 10
SECRETS = {
    ".env": "TOKEN=made-up",
    "deploy/server.pem": KEY,
    ".npmrc": "//registry.example/:_authToken=made-up",
    ".aws/config": "aws_secret_access_key = made-up",
    ".git/config": "url = https://me:made-up@git.example/repo",
}
HARMLESS = {".env.example": "TOKEN=", "src/credentials.py": "token = input()", ".git/HEAD": "ref", ".gitignore": "x"}
ELSEWHERE = {"store/HEAD": "ref", "store/objects/x": "", "store/refs/x": "", "linked/.git": "gitdir: ../store"}


@pytest.fixture
def folder(tmp_path):
    folder = write_files(tmp_path / "work", SECRETS | HARMLESS | ELSEWHERE)
    (folder / "innocent").symlink_to(".env")
    (folder / "shortcut").symlink_to(".git")
    return folder


def tools_on(folder, **options):
    return {tool.name: tool.execute for tool in filesystem(folder, **options)}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "path",
    [
        *(".git/HEAD", ".git/hooks/pre-commit", "shortcut/hooks/pre-commit", "src/../.git/HEAD", ".GIT/config"),
        *("new/deep/.git/config", "linked/.git", "store/hooks/pre-commit", "store/config"),
    ],
)
async def test_nothing_of_git_s_is_written(folder, path):
    before = contents(folder)
    with pytest.raises(PermissionError, match="belongs to git"):
        await tools_on(folder)["write_file"](path, "changed")
    assert contents(folder) == before


@pytest.mark.parametrize("path", [*SECRETS, "innocent", "src/../.env"])
async def test_credentials_are_neither_read_nor_replaced(folder, path):
    tools, before = tools_on(folder), contents(folder)
    for call in (tools["read_file"](path, 5), tools["edit_file"](path, "made", "x"), tools["write_file"](path, "")):
        with pytest.raises(PermissionError, match=r"looks like credentials|belongs to git"):
            await call
    assert contents(folder) == before


async def test_what_is_harmless_or_included_is_read(folder):
    tools = tools_on(folder, include=[".env"])
    for path, text in (HARMLESS | {".env": SECRETS[".env"]}).items():
        assert await tools["read_file"](path) == text
    await tools["write_file"](".github/workflows/ci.yml", "on: push")
    with pytest.raises(ConfigError, match=r"'\.evn', which is not a file"):
        filesystem(folder, include=[".evn"])


async def test_an_edit_that_fits_in_two_overlapping_places_is_refused(folder):
    (folder / "list").write_text("a\na\na\n")
    with pytest.raises(ValueError, match="overlapping"):
        await tools_on(folder)["edit_file"]("list", "a\na\n", "b\n")
