"""Lays flags over a folder's `pinfold.toml`: a single value replaces the file's, and a list adds to it."""

import argparse
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pinfold.cli.inputs.reading import given, reading
from pinfold.cli.project.file import ProjectFile
from pinfold.cli.project.inputs import read_folder, read_mount, read_secret, read_variable, variable_name
from pinfold.cli.project.settings import Settings
from pinfold.cli.project.trust import require_approval
from pinfold.cli.render import output
from pinfold.common.project_file import PROJECT_FILE
from pinfold.contract.errors import InvalidParams
from pinfold.contract.settings import Mount, SandboxSettings, WorkspaceSettings

T = TypeVar("T")

_ADDED_TO = (
    *("protect", "may_change", "include", "model", "mcp_servers"),
    *("allow_hosts", "env", "mounts", "setup_allow_hosts", "setup_secrets"),
)
_DEVCONTAINER = (
    "pinfold: .devcontainer was not used. To work in its image: "
    "`pinfold image build --from IMAGE --tag NAME`, then --image NAME"
)


@dataclass
class Project:
    """A folder, with what its `pinfold.toml` and the flags say about it."""

    folder: str
    settings: Settings = field(default_factory=Settings)
    """The file's keys that no flag replaces. They are approved, where they need to be."""
    workspace: WorkspaceSettings | None = None
    sandbox: SandboxSettings | None = None
    """Of both the file and the flags, like `workspace`."""


def read_project(args: argparse.Namespace, *, unused: Collection[str] = ()) -> Project:
    """`unused` has the keys that mean nothing to this command."""
    project = Project(read_folder(args))
    file = None if args.no_project else ProjectFile.find(project.folder)
    if file:
        project.settings = _left_by_flags(file.settings, args, unused)
        require_approval(file, project.settings, args.trust)
    include = [*project.settings.include, *(args.include or ())]
    project.workspace = given(WorkspaceSettings, ref=args.ref, include=include or None)
    project.sandbox = _read_sandbox(args, project.settings, file)
    for notice in _notices(project, file, args):
        output.say(output.one_line(notice))
    return project


def either(flag: T | None, key: T | None) -> T | None:
    return key if flag is None else flag


def _left_by_flags(settings: Settings, args: argparse.Namespace, unused: Collection[str]) -> Settings:
    replaced = {key for key, _ in settings if key not in _ADDED_TO and getattr(args, key, None) is not None}
    if args.backend == "bubblewrap":  # Bubblewrap takes no image.
        replaced.add("image")
    if args.image and settings.backend == "bubblewrap":
        replaced.add("backend")
    left = {key: value for key, value in settings if key not in replaced and key not in unused}
    return Settings().model_copy(update=left)


def _read_sandbox(args: argparse.Namespace, settings: Settings, file: ProjectFile | None) -> SandboxSettings | None:
    with reading("--env"):
        env = dict(map(read_variable, args.env or ()))
    with reading("--setup-secret"):
        secrets = dict(map(read_secret, args.setup_secret or ()))
    with reading("--mount"):
        mounts = {mount.target: mount for mount in (read_mount(text, ".") for text in args.mount or ())}
    if file:
        flagged = set(env)
        for entry in settings.env:
            with file.blaming("env", entry):
                env.update([] if variable_name(entry) in flagged else [read_variable(entry)])
        for entry in settings.setup_secrets if either(args.setup, settings.setup) != "" else ():
            with file.blaming("setup_secrets", entry):
                secrets.update([read_secret(entry)])
        for entry in settings.mounts:
            with file.blaming("mounts", entry):
                mount = read_mount(entry, str(file.path.parent), replaced=mounts)
                _refuse_project_links(mount, file.path.parent)
                mounts.setdefault(mount.target, mount)
    return given(
        SandboxSettings,
        backend=either(args.backend, settings.backend),
        image=either(args.image, settings.image),
        allow_hosts=[*settings.allow_hosts, *(args.allow_host or ())] or None,
        env=env or None,
        mounts=list(mounts.values()) or None,
        host_tools=either(args.host_tools, settings.host_tools),
        setup=either(args.setup, settings.setup),
        setup_allow_hosts=[*settings.setup_allow_hosts, *(args.setup_allow_host or ())] or None,
        setup_secrets=secrets or None,
        setup_cache=either(args.cache, settings.cache),
    )


def _refuse_project_links(mount: Mount, folder: Path) -> None:
    """A commit could point such a link elsewhere, and leave the approved file as it is."""
    source, top = Path(mount.source), _repository_folders(folder)[-1]
    for path in (source, *source.parents):
        if path.is_symlink() and path.parent.resolve().is_relative_to(top):
            raise InvalidParams(f"{path} is a link in the repository, which approval cannot cover; name its target")


def _repository_folders(folder: Path) -> list[Path]:
    """From the folder up to the top of its repository; only the folder, if it is in none."""
    chain = [real := folder.resolve(), *real.parents]
    return chain[: next((number for number, each in enumerate(chain) if os.path.lexists(each / ".git")), 0) + 1]


def _notices(project: Project, file: ProjectFile | None, args: argparse.Namespace) -> list[str]:
    folder, notices = Path(project.folder), []
    if file:
        keys = [key for key, value in project.settings if value not in (None, [], {})]
        notices += [f"{file.path}: {', '.join(keys)}"] if keys else []
    elif not args.no_project:
        above = (each / PROJECT_FILE for each in _repository_folders(folder)[1:])
        if outer := next(filter(os.path.exists, above), None):
            notices.append(f"pinfold: {outer} was not used, since the sandbox gets only {folder.resolve()}")
    has_image = project.sandbox and project.sandbox.image
    if not has_image and any(os.path.exists(folder / name) for name in (".devcontainer", ".devcontainer.json")):
        notices.append(_DEVCONTAINER)
    return notices
