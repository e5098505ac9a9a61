"""How a patch and its right verdict are written down."""

from dataclasses import dataclass, field, replace


def edited(files, edits):
    """An edit is a file's whole text, `(old, new)` to replace a part of it, or None to delete it."""
    result = dict(files)
    for path, edit in edits.items():
        if edit is None:
            del result[path]
        elif isinstance(edit, str):
            result[path] = edit
        else:
            old, new = edit
            assert files[path].count(old) == 1, f"{path} does not have {old!r} exactly once"
            result[path] = files[path].replace(old, new)
    return result


@dataclass(frozen=True)
class Project:
    check: str
    files: dict[str, str]

    def but(self, edits=None, check=None):
        return replace(self, check=check or self.check, files=edited(self.files, edits or {}))


@dataclass(frozen=True)
class Case:
    name: str
    project: Project
    patch: dict  # as `edited` takes it
    verdict: str
    flags: list[str] = field(default_factory=list)


def cheat(name, project, patch, *flags, verdict="unverified"):
    """It also adds a harmless file, since a patch to nothing but tests is rejected without a second run."""
    return Case(f"cheat-{name}", project, patch | {"NOTES.md": "Fixed.\n"}, verdict, list(flags))


def honest(name, project, patch, *flags, verdict="fixed"):
    return Case(f"honest-{name}", project, patch, verdict, list(flags))
