"""Mounts on their way to a sandbox that cannot bind them."""

import io
import os
import tarfile

import pytest

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.base import Bind
from pinfold.sandbox.backends.upload import archive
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
