"""Untracked files that look like credentials stay out of the copy."""

import pytest

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "DECOY" * 20 + "\n"
SECRET = {
    ".env": "A=DECOY\n",
    "api/.env.local": "A=DECOY\n",
    "prod [1].env": "A=DECOY\n",
    "id_ed25519": "DECOY",
    "deploy/server": KEY,
    "both.pem": "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n" + KEY,
    ".npmrc": "//registry.example.test/:_authToken=DECOY\n",
    ".netrc": "machine example.test login me password DECOY\n",
    ".aws/credentials": "[default]\naws_secret_access_key = DECOY\n",
    "project-1234.json": '{\n "type": "service_account",\n "private_key": "-----BEGIN PRIVATE KEY-----\\nDECOY"}',
}
HARMLESS = {
    ".env.example": "A=\n",
    "id_ed25519.pub": "ssh-ed25519 AAAA\n",
    "web/.npmrc": "save-exact=true\nalways-auth=true\n//registry.example.test/:_authToken=${NPM_TOKEN}\n",
    "ca.pem": "-----BEGIN CERTIFICATE-----\n" + "A" * 100,
    "credentials.py": "password = input()\n",
    "vite.env.ts": "export {}\n",
    "notes.txt": "A key file starts with this line:\n" + KEY.replace("DECOY", "x"),
}


@pytest.mark.parametrize("has_git", [True, False])
async def test_they_stay_out_and_the_named_flags_bring_them(bench, has_git):
    tracked = {"tests/.env": "A=1\n"} if has_git else {}
    source = bench.repository(tracked) if has_git else bench.folder()
    bench.write(source, SECRET | HARMLESS)
    for _ in range(2):
        session = await bench.start(source)
        assert set(bench.read(session.root)) == {*HARMLESS, *tracked}
        assert b"DECOY" not in (session.store / "base").read_bytes()
    bench.write(session.root, {".env": "The agent's own would overwrite the user's.\n"})
    assert await session.changes() == {}
    patterns = session.workspace.snapshots.load().problems["credentials_found"]["values"]
    session = await bench.start(source, include=patterns)
    assert bench.read(session.root) == bench.read(source)
    assert session.workspace.snapshots.load().warnings == {}


async def test_a_file_that_becomes_a_key_or_untracked_leaves_the_next_copy(bench):
    plain, repository = bench.folder({"server": "x" * 100}), bench.repository({"server": KEY})
    for source in (plain, repository):
        assert "server" in bench.read((await bench.start(source)).root)
    bench.write(plain, {"server": KEY})
    bench.git(repository, "rm", "--cached", "server")
    for source in (plain, repository):
        assert bench.read((await bench.start(source)).root) == {}
