"""Puts the guest, and the riskiest parts of the kernel, out of the reach of the agent, which runs as the same user.

A filter binds the guest and all that it starts afterwards, and cannot be taken back.
"""

from __future__ import annotations

import errno
import os
import signal
import stat
import struct
import sys

from pinfold.sandbox.guest import engines, libc
from pinfold.sandbox.guest.seccomp import MACHINES, build, deny, equals, has_any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.seccomp import Rule

_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 4, 22, 38, 2
_PR_SET_PDEATHSIG = 1
_NEW_NAMESPACES = 0x7E020080  # every CLONE_NEW* flag
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902
_IOPRIO_WHO_USER = 3
_CREATING = os.O_CREAT | 0o20000000  # or O_TMPFILE
_SET_ID = stat.S_ISUID | stat.S_ISGID
_GUEST = 1  # its pid, and its process group, which no child can join: each has a session of its own

_KERNEL_RULES = [
    deny("clone", has_any(0, _NEW_NAMESPACES)),
    deny("unshare", has_any(0, _NEW_NAMESPACES)),
    deny("clone3", error=errno.ENOSYS),  # its flags are behind a pointer; on this error libc falls back to `clone`
    deny("ioctl", equals(1, _TIOCSTI)),
    deny("ioctl", equals(1, _TIOCLINUX)),
    *map(deny, ("setns", "mount", "umount2", "pivot_root", "mount_setattr", "move_mount")),
    *map(deny, ("open_tree", "open_tree_attr", "fsopen", "fsconfig", "fsmount", "fspick")),
    *map(deny, ("bpf", "perf_event_open", "userfaultfd", "add_key", "request_key", "keyctl")),
    *map(deny, ("io_uring_setup", "io_uring_enter", "io_uring_register")),
    *map(deny, ("init_module", "finit_module", "delete_module")),
]
# The kernel allows these on any process of the same user, dumpable or not.
_GUEST_RULES = [
    deny("prlimit64", equals(0, _GUEST)),
    deny("setpriority", equals(1, _GUEST)),
    deny("setpriority", equals(0, os.PRIO_USER)),
    deny("ioprio_set", equals(1, _GUEST)),
    deny("ioprio_set", equals(0, _IOPRIO_WHO_USER)),
    *(deny(f"sched_set{what}", equals(0, _GUEST)) for what in ("affinity", "attr", "param", "scheduler")),
]
# For where a signal would reach PID 1. A file can send one too, to its owner.
_SIGNAL_RULES = [
    *(deny(call, equals(0, _GUEST)) for call in ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")),
    deny("pidfd_send_signal", error=errno.ENOSYS),
    *(deny("fcntl", equals(1, _F_SETOWN), equals(2, owner & 0xFFFFFFFF)) for owner in (_GUEST, -_GUEST)),
    deny("fcntl", equals(1, _F_SETOWN_EX)),
    *(deny("ioctl", equals(1, request)) for request in (_FIOSETOWN, _SIOCSPGRP)),
]


def harden() -> None:
    # PID 1 gets only the signals that it has a handler for, and Python installs one for this.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _prctl("protect itself from tracing", _PR_SET_DUMPABLE, 0)  # no ptrace, and no /proc/1/{mem,fd,environ}
    _prctl("give up new privileges", _PR_SET_NO_NEW_PRIVS, 1)
    _install(_KERNEL_RULES + _GUEST_RULES)
    is_podman = os.isatty(0)
    if engines.IS_GVISOR or is_podman:
        _install(_SIGNAL_RULES)
    if engines.IS_GVISOR:  # it delivers every signal to PID 1, and shows /proc/1/environ to all
        engines.erase_environment()
    if is_podman:
        engines.take_terminal()
        # A shutdown would wait for its time limit, as nothing tells systemd of the container's own stop signal.
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))


def end_with_parent() -> None:
    """For a parent that only waits for us, as bwrap does. The SIGTERM of a shutdown ends it, but never a PID 1."""
    _prctl("tie its life to its launcher's", _PR_SET_PDEATHSIG, signal.SIGKILL)


def forbid_setuid() -> None:
    """For a workspace that other users of the host can reach."""
    _install(
        [
            *(deny(call, has_any(1, _SET_ID)) for call in ("chmod", "fchmod", "creat", "mknod")),
            *(deny(call, has_any(2, _SET_ID)) for call in ("fchmodat", "fchmodat2", "mknodat")),
            deny("open", has_any(1, _CREATING), has_any(2, _SET_ID)),
            deny("openat", has_any(2, _CREATING), has_any(3, _SET_ID)),
            deny("openat2", error=errno.ENOSYS),  # its mode is behind a pointer
        ]
    )


def forbid_affinity() -> None:
    """For where the set of CPUs is the limit."""
    _install([deny("sched_setaffinity")])


def _install(rules: list[Rule]) -> None:
    machine, bits = os.uname().machine, 8 * struct.calcsize("P")
    if machine not in MACHINES or bits != 64:
        sys.exit(f"a sandbox needs a 64-bit Python on {' or '.join(MACHINES)}, not a {bits}-bit one on {machine}")
    code = build(rules, machine)
    program = struct.pack("HP", len(code) // 8, libc.address_of(code))
    _prctl("install its seccomp filter", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program)


def _prctl(purpose: str, option: int, first: int, second: int | bytes = 0) -> None:
    try:
        libc.call("prctl", option, first, second, 0, 0)
    except OSError as error:
        raise OSError(error.errno, f"the guest cannot {purpose}: {error.strerror}") from None
