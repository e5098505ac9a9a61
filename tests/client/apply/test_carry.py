"""A patch that was not applied goes onto a newer copy of the folder."""

import os

import pinfold
from pinfold.client.apply.carry import carry
from support.repos import make_repo, write_files

START = {"gone": "1\n", "moved": "2\n" * 50, "tool": "3\n", "to-link": "4\n", "folder/f": "5\n", "both": "6\n", "x": ""}
WORK = """
rm gone; mv moved sub-moved; chmod +x tool; ln -sf tool to-link; rm link; echo plain > link; printf '\\0\\377' > blob
rm -r folder; echo file > folder; mkdir -p deep/er; ln -s ../../x deep/er/link; echo odd > "$(printf 'odd\\377')"
"""
CLASHES = "echo agent > both; mkdir new; echo agent > new/file; echo agent > taken; echo 'retries = 9' > pinfold.toml"


async def test_every_kind_of_change_is_carried_but_for_those_that_clash(daemon, tmp_path):
    folder = make_repo(tmp_path / "project", START)
    os.symlink("x", folder / "link")
    async with pinfold.Client(daemon.socket) as client:

        async def start():
            return (await client.create_session("none", cwd=folder, sandbox={"backend": "bubblewrap"})).session_id

        await client.processes.run(first := await start(), WORK)
        fitting = (await client.workspace.diff(first)).patch
        await client.processes.run(first, CLASHES)
        write_files(folder, {"both": "user\n", "new": "user\n", "taken/file": "user\n"})
        dropped = await carry(client, (await client.workspace.diff(first)).patch, second := await start())
        assert dropped.keys() == {"both", "new/file", "taken", "pinfold.toml"}
        assert (await client.workspace.diff(second)).patch == fitting
        for session_id in (first, second):
            await client.delete_session(session_id)
