"""Walks that meet in one tree, as the tidying after a session's end and its deletion do."""

import os
import stat
from contextlib import contextmanager
from itertools import islice

import pytest

from pinfold.sandbox.guest.files.walk import bottom_up, remove_tree
from support.repos import write_files
from support.users import give, uid_of, with_file_rights_of

FILES = ["closed/a", "closed/inner/b", "closed/inner/c", "closed/z", "open/d"]
ENTRIES = 9  # with the folders
READ = stat.S_IRUSR | stat.S_IXUSR


@contextmanager
def closed_tree(place):
    """As an ordinary user: modes do not stop root."""
    uid = uid_of("ordinary")
    write_files(place / "tree", dict.fromkeys(FILES, ""))
    give(place, uid)
    for name in ("closed/inner", "closed"):
        (place / "tree" / name).chmod(0)
    parent = os.open(place, os.O_PATH)
    try:
        with with_file_rights_of(uid):
            yield parent
    finally:
        os.close(parent)


def advance(walk, steps=None):
    return len(list(islice(walk, steps)))


@pytest.mark.parametrize("other", [remove_tree, lambda *at: bottom_up(*at, READ)], ids=["removal", "measuring"])
def test_a_tree_is_removed_wherever_another_walk_stands(tmp_path, other):
    for head_start in range(ENTRIES):
        for overlap in range(ENTRIES + 1):
            with closed_tree(tmp_path) as parent:
                first, second = other(parent, b"tree"), remove_tree(parent, b"tree")
                assert advance(first, head_start) == head_start
                advance(second, overlap)
                advance(first)
                advance(second)
            assert not (tmp_path / "tree").exists(), (head_start, overlap)


def test_measuring_sees_into_closed_folders_and_closes_them_again(tmp_path):
    with closed_tree(tmp_path) as parent:
        assert advance(bottom_up(parent, b"tree", READ)) == ENTRIES
    assert stat.S_IMODE((tmp_path / "tree/closed").stat().st_mode) == 0
    (tmp_path / "tree/closed").chmod(0o700)
    assert stat.S_IMODE((tmp_path / "tree/closed/inner").stat().st_mode) == 0
