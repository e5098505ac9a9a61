"""The folders that a local sandbox writes to, and how they are mounted."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pinfold.contract import layout
from pinfold.sandbox.backends.base import Bind, Overlay
from pinfold.sandbox.guest.snapshots.overlay import FOLDERS, SETUP, UPPER
from pinfold.sandbox.guest_bundle import make_readable, refuse_links, remove_folder
from pinfold.sandbox.layers.unpacking import FILES, FOLDER_LIST

WORKSPACE = "workspace"
_WORK = "work"  # of the overlays
_BLANK_FILE, _BLANK_FOLDER = "blank-file", "blank-folder"


@dataclass
class Volume:
    """A writable folder of the sandbox. With layers or a borrowed folder it is an overlay, and holds only changes."""

    name: str  # of its folder on the host
    targets: list[str]
    layers: dict[str, Path] = field(default_factory=dict)  # topmost first, by the names that the guest knows
    borrowed: Path | None = None

    @property
    def is_overlay(self) -> bool:
        return bool(self.layers or self.borrowed)

    @property
    def written(self) -> str:
        """Where the guest finds what has been written to it."""
        return f"{layout.LAYERS}/{self.name}/{UPPER}" if self.is_overlay else self.targets[0]

    def add_layers(self, kind: str, layers: Iterable[Path]) -> None:
        """Below those that it has."""
        for layer in layers:
            self.layers[f"{kind}-{len(self.layers)}"] = layer


def usual_volumes(root: str = layout.WORKSPACE) -> list[Volume]:
    """The workspace comes first."""
    targets = list(dict.fromkeys((layout.WORKSPACE, root)))
    return [Volume(WORKSPACE, targets), Volume("home", [layout.HOME]), Volume("tmp", ["/tmp"])]


class SandboxDirs:
    """One sandbox's folders on the host, and the user that owns them."""

    def __init__(self, folder: Path, user: tuple[int, int]) -> None:
        self.folder = folder
        self._user = user

    def make(self, volumes: list[Volume], mounts: list[Bind]) -> list[Bind]:
        """Makes what is missing. Give what is nested only for new folders: the host never looks inside used ones."""
        refuse_links(filter(None, [*(mount.source for mount in mounts), *(volume.borrowed for volume in volumes)]))
        self.folder.mkdir(parents=True, exist_ok=True)
        self.remove_work()
        binds = []
        for volume in volumes:
            self._make_own(self.folder / volume.name)
            binds += self._binds_of(volume)
        for bind in (*binds, *mounts):
            self._make_mount_point(bind, volumes)
        return [*binds, *self._make_accounts(), *mounts]

    def cover(self, source: Path, target: str, hidden: list[str]) -> list[Bind]:
        """Binds that make these paths of a host's folder look empty."""
        (self.folder / _BLANK_FOLDER).mkdir(exist_ok=True)
        (self.folder / _BLANK_FILE).touch()
        make_readable([self.folder / _BLANK_FOLDER, self.folder / _BLANK_FILE])
        return [
            Bind(self.folder / (_BLANK_FOLDER if os.path.isdir(source / path) else _BLANK_FILE), f"{target}/{path}")
            for path in hidden
            if os.path.exists(source / path)
            and os.path.realpath(source / path) == str(source / path)
            and not any(str(parent) in hidden for parent in PurePosixPath(path).parents)
        ]

    def remove_work(self) -> None:
        """An overlay that skipped writing out marks its work folder as unfit for another."""
        remove_folder(self.folder / _WORK)

    def clear(self) -> None:
        """Once its sandbox is gone, only the workspace is of use."""
        with suppress(FileNotFoundError):
            for entry in list(os.scandir(self.folder)):
                if entry.is_dir(follow_symlinks=False) and entry.name != WORKSPACE:
                    remove_folder(Path(entry.path))

    def _binds_of(self, volume: Volume) -> list[Bind]:
        source, overlay, beside = self.folder / volume.name, None, []
        if volume.is_overlay:
            overlay = Overlay(self.folder / _WORK / volume.name, tuple(volume.layers.values()), volume.borrowed)
            overlay.work.mkdir(parents=True)
            beside.append(Bind(source, volume.written, writable=True))  # the guest may have to open a closed folder
            if volume.name == WORKSPACE:
                shown = {name: path for name, path in volume.layers.items() if name.startswith(SETUP)}
                lists = {FOLDERS + name: path for name, path in volume.layers.items() if path.name == FILES}
                shown |= {name: path.with_name(FOLDER_LIST) for name, path in lists.items()}
                beside += [Bind(path, f"{layout.LAYERS}/{WORKSPACE}/{name}") for name, path in shown.items()]
        return [*(Bind(source, target, True, overlay) for target in volume.targets), *beside]

    def _make_mount_point(self, bind: Bind, volumes: list[Volume]) -> None:
        """Docker would make it as root, which an ordinary user cannot undo. bwrap would follow a lower link."""
        around = [(each, volume) for volume in volumes for each in volume.targets if bind.target.startswith(f"{each}/")]
        if not around:
            return
        target, volume = max(around, key=lambda pair: len(pair[0]))
        *folders, name = bind.target.removeprefix(f"{target}/").split("/")
        point = self.folder / volume.name
        for folder in folders:
            self._make_own(point := point / folder)
        self._make_own(point / name, is_folder=bind.source.is_dir())

    def _make_own(self, path: Path, *, is_folder: bool = True) -> None:
        path.mkdir(exist_ok=True) if is_folder else path.touch()
        os.chown(path, *self._user)
        path.chmod(0o755)

    def _make_accounts(self) -> list[Bind]:
        uid, gid = self._user
        accounts = {
            "passwd": f"root:x:0:0::/root:/bin/sh\nagent:x:{uid}:{gid}:Agent:{layout.HOME}:/bin/bash\n",
            "group": f"root:x:0:\nagent:x:{gid}:\n",
            # With a domain in the host's name, git makes up an identity where nothing gives it one.
            "hosts": "127.0.0.1 localhost\n::1 localhost\n127.0.0.1 sandbox.localhost sandbox\n",
        }
        for name, content in accounts.items():
            if not (self.folder / name).exists():
                (self.folder / name).write_text(content)
        make_readable(self.folder / name for name in accounts)
        return [Bind(self.folder / name, f"/etc/{name}") for name in accounts]


def in_order(binds: list[Bind]) -> list[Bind]:
    """Each before those that lie in it."""
    return sorted(binds, key=lambda bind: bind.target.count("/"))
