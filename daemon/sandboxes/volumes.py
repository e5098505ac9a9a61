"""What a session's sandbox mounts, and where: its workspace, what it borrows from the host, and the user's mounts."""

import os
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pinfold.contract import layout
from pinfold.daemon.state.records import Plan
from pinfold.sandbox.backends.base import Bind, Marks
from pinfold.sandbox.host_tools.loan import Lent
from pinfold.sandbox.sandbox_dirs import Volume, usual_volumes
from pinfold.sandbox.workspace.snapshot_store import Index, SnapshotStore

# A workspace may stand neither over nor in these.
_CLOSED = (
    *(layout.WORKSPACE, "/opt/pinfold", "/proc", "/sys", "/dev", "/etc"),
    *(f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in ("bin", "sbin", "lib", "lib64")),
)
# It may stand in these.
_NEEDED = (layout.HOME, "/tmp", "/var/tmp", "/run", "/usr/share")


def root_for(cwd: str | None, mounts: list[Bind], *, remote: bool) -> str:
    """The folder's own path, so that what names it leads to the copy; unless that place is taken in a sandbox."""
    if cwd is None or remote:
        return layout.WORKSPACE
    root = PurePosixPath(os.path.realpath(cwd))
    is_taken = (
        any(PurePosixPath(path).is_relative_to(root) for path in (*_CLOSED, *_NEEDED))
        or any(map(root.is_relative_to, _CLOSED))
        # A mount of a folder above it has a place for it only if it stands at its own path.
        or any(root.is_relative_to(mount.target) and mount.source != Path(mount.target) for mount in mounts)
        or any(mount.target == str(root) for mount in mounts)
    )
    return layout.WORKSPACE if is_taken else str(root)


@dataclass
class Mounting:
    """The volumes and mounts of one sandbox. The workspace is the first volume."""

    marks: Marks | None  # None: there are no overlays
    volumes: list[Volume]
    mounts: list[Bind] = field(default_factory=list)  # read-only
    lent: list[Lent] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)

    @property
    def targets(self) -> list[str]:
        return [*(each for volume in self.volumes for each in volume.targets), *(each.target for each in self.mounts)]

    def lend(self, lent: Lent, *other_targets: str) -> None:
        targets = list(dict.fromkeys((lent.target, *other_targets)))
        if lent.source and os.path.realpath(lent.source, strict=False) != str(lent.source):
            return  # The folder has become a link since it was chosen.
        if lent.source is None or (self.marks and lent.source.is_dir()):
            self.volumes.append(Volume(f"lent-{len(self.volumes)}", targets, borrowed=lent.source))
        elif lent.source.exists():
            self.mounts += [Bind(lent.source, target) for target in targets]
        self.lent += [Lent(lent.source, target, lent.hidden, lent.is_cache) for target in targets]


def mounting_for(plan: Plan, snapshots: SnapshotStore, marks: Marks | None) -> Mounting:
    """Without layers yet. Blocks."""
    mounting = Mounting(marks, usual_volumes(plan.root))
    inside = [mount for mount in plan.binds if mount.target.startswith(f"{plan.root}/")]
    index = Index.read(snapshots) if inside else Index()
    for mount in plan.binds:
        name = os.fsencode(mount.target.removeprefix(f"{plan.root}/"))
        # A mount is left out where the workspace has files at its place already.
        if mount not in inside or not (index.get(name) or index.under(name)):
            mounting.mounts.append(mount)
    if plan.loan is None:
        return mounting
    mounting.links = plan.loan.links
    for lent in plan.loan.folders:
        if not any(PurePosixPath(lent.target).is_relative_to(mount.target) for mount in mounting.mounts):
            mounting.lend(lent)
    for path, hidden in snapshots.load().mounted.items() if plan.cwd else ():
        source = Path(os.path.realpath(plan.cwd or ""), path)
        mounting.lend(Lent(source, f"{layout.WORKSPACE}/{path}", hidden), f"{plan.root}/{path}")
    return mounting
