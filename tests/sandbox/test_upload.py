"""Mounts on their way to a sandbox that cannot bind them."""

import io
import os
import tarfile

import anyio
import pytest

from pinfold.contract.errors import Overloaded, SandboxUnavailable
from pinfold.contract.files import DownloadParams
from pinfold.contract.limits import MAX_COPIES
from pinfold.sandbox.backends.base import Bind
from pinfold.sandbox.backends.upload import archive
from pinfold.sandbox.link import transfers
from support.repos import write_files
from support.users import give, uid_of, with_file_rights_of


def test_what_an_ordinary_user_cannot_read_is_left_out_of_a_folder_and_refused_by_itself(tmp_path, monkeypatch):
    uid = uid_of("ordinary")
    give(write_files(tmp_path, {"data/own": "", "data/locked": "", "data/closed/file": ""}), uid)
    monkeypatch.chdir(tmp_path)
    for path, mode in {"data/own": 0o600, "data/locked": 0, "data/closed": 0}.items():
        os.chmod(path, mode)
    data = (tmp_path / "data").relative_to(tmp_path)
    with with_file_rights_of(uid):
        packed = b"".join(archive([Bind(data, "/0")], private_too=True))
        with pytest.raises(SandboxUnavailable, match=r"cannot copy data/locked .*Permission denied"):
            b"".join(archive([Bind(data / "locked", "/0")]))
    os.chmod("data/closed", 0o700)
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        assert sorted(tar.getnames()) == ["0", "0/closed", "0/own"]


def test_a_file_may_vanish_during_the_copy_but_one_that_shrinks_is_named(tmp_path):
    files = [tmp_path / "a", tmp_path / "b"]
    write_files(tmp_path, {"a": "text", "b": "text"})
    chunks = archive([Bind(tmp_path, "/0")])
    begun = next(chunks) + next(chunks)  # the folder's header, and the first file's
    for file in files:
        file.unlink()
    with tarfile.open(fileobj=io.BytesIO(begun + b"".join(chunks))) as tar:
        assert [tar.extractfile(each).read() for each in tar if each.isfile()] == [b"text"]

    files[0].write_text("text")
    chunks = archive([Bind(tmp_path, "/0")])
    next(chunks), next(chunks)
    files[0].write_text("")
    with pytest.raises(SandboxUnavailable, match=f"cannot copy {files[0]} .*shrank"):
        list(chunks)


@pytest.mark.anyio
async def test_one_copy_too_many_is_refused_until_another_has_ended(tmp_path):
    class SilentGuest:
        calls = 0

        async def open(self, call, request):
            self.calls += 1
            await anyio.sleep_forever()

    params = DownloadParams(session_id="s", path="file", target=str(tmp_path / "file"))
    for guest in (SilentGuest(), SilentGuest()):
        async with anyio.create_task_group() as tasks:
            for _ in range(MAX_COPIES):
                tasks.start_soon(transfers.download, guest, params)
            await anyio.wait_all_tasks_blocked()
            with pytest.raises(Overloaded, match=f"{MAX_COPIES} copies"):
                await transfers.download(guest, params)
            tasks.cancel_scope.cancel()
        assert guest.calls == MAX_COPIES
