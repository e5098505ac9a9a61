"""Builds seccomp filters. It uses no libseccomp, which an image need not have.

A rule is a system call, the conditions that must all hold, and what the filter then answers.
"""

from __future__ import annotations

import errno
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    Condition = tuple[int, int, int]  # the argument's position, a jump instruction, its operand
    Rule = tuple[str, tuple[Condition, ...], int]

# For each machine: its AUDIT_ARCH, and its column in `NUMBERS`.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
NUMBERS: dict[str, tuple[int | None, int | None]] = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chmod": (90, None),
    "clone": (56, 220),
    "clone3": (435, 435),
    "creat": (85, None),
    "delete_module": (176, 106),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fcntl": (72, 25),
    "finit_module": (313, 273),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fsopen": (430, 430),
    "fspick": (433, 433),
    "init_module": (175, 105),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "ioprio_set": (251, 30),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "mount": (165, 40),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "open": (2, None),
    "open_tree": (428, 428),
    "open_tree_attr": (467, 467),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "pidfd_send_signal": (424, 424),
    "pivot_root": (155, 41),
    "prlimit64": (302, 261),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "request_key": (249, 218),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "seccomp": (317, 277),
    "setns": (308, 268),
    "setpriority": (141, 140),
    "tgkill": (234, 131),
    "tkill": (200, 130),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16  # offsets in `struct seccomp_data`
_KILL, _ERRNO, _NOTIFY, _ALLOW = 0x80000000, 0x00050000, 0x7FC00000, 0x7FFF0000
_X32_BIT = 0x40000000

_instruction = struct.Struct("<HBBI").pack  # code, how many to skip if true, how many if false, operand


def equals(argument: int, value: int) -> Condition:
    return argument, _IF_EQUAL, value


def has_any(argument: int, bits: int) -> Condition:
    return argument, _IF_ANY_BIT, bits


def deny(call: str, *conditions: Condition, error: int = errno.EPERM) -> Rule:
    return call, conditions, _ERRNO | error


def allow(call: str, *conditions: Condition) -> Rule:
    return call, conditions, _ALLOW


def hold(call: str) -> Rule:
    """Until the filter's listener has answered."""
    return call, (), _NOTIFY


def number_of(call: str, machine: str) -> int | None:
    return NUMBERS[call][MACHINES[machine][1]]


def build(rules: Iterable[Rule], machine: str) -> bytes:
    """Conditions see an argument's lower 32 bits, as the kernel does, so junk in the upper ones hides nothing."""
    arch = MACHINES[machine][0]
    # Another ABI numbers its calls differently, and would walk past every rule.
    program = [
        _instruction(_LOAD, 0, 0, _ARCH),
        _instruction(_IF_EQUAL, 1, 0, arch),
        _instruction(_RETURN, 0, 0, _KILL),
        _instruction(_LOAD, 0, 0, _NUMBER),
        _instruction(_IF_AT_LEAST, 0, 1, _X32_BIT),
        _instruction(_RETURN, 0, 0, _ERRNO | errno.EPERM),
    ]
    for call, conditions, answer in rules:
        number = number_of(call, machine)
        if number is None:
            continue
        body = [_instruction(_RETURN, 0, 0, answer)]
        for argument, jump, operand in conditions:
            body[:0] = _instruction(_LOAD, 0, 0, _ARGUMENTS + 8 * argument), _instruction(jump, 0, len(body), operand)
        if conditions:
            body.append(_instruction(_LOAD, 0, 0, _NUMBER))  # for the next rule
        program += _instruction(_IF_EQUAL, 0, len(body), number), *body
    return b"".join(program) + _instruction(_RETURN, 0, 0, _ALLOW)
