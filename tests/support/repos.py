"""Folders and repositories to work on."""

import base64
import os
import shutil
import subprocess


def git(folder, *args, input=None):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(["git", *identity, *args], cwd=folder, env=env, input=input, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def make_repo(folder, files):
    write_files(folder, files)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "-m", "Start")
    return folder


def content_of(chunk):
    return base64.b64decode(chunk["content"]) if chunk["encoding"] == "base64" else chunk["content"].encode()


def patched_copy(source, diff, target):
    """A copy of `source` with the answer of `workspace.diff` applied."""
    assert diff["eof"]
    shutil.copytree(source, target, symlinks=True)
    git(target, "apply", "--check", input=content_of(diff))
    git(target, "apply", input=content_of(diff))
    return target


def fingerprint(folder):
    """Changes if anything in the folder is written, re-owned or touched."""
    return {path: (path.lstat().st_ctime_ns, path.lstat().st_uid) for path in [folder, *folder.rglob("*")]}
