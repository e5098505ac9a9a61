"""The filters, in real sandboxes; and for the machine that this is not, on a model of the kernel's BPF."""

import errno
import json
import os
import struct

import pytest

from pinfold.sandbox.guest import harden, seccomp

JUNK = 0xDEAD << 32
ALLOWED, KILLED, EPERM = 0x7FFF0000, 0x80000000, 0x50000 | errno.EPERM
CALLER = """
import ctypes, errno, json, sys
libc = ctypes.CDLL(None, use_errno=True)
def call(words):
    failed = libc.syscall(*map(ctypes.c_long, [*words, 0, 0, 0, 0, 0, 0][:7])) == -1
    return errno.errorcode[ctypes.get_errno()] if failed else "ok"
print(json.dumps([call(words) for words in json.load(sys.stdin)]))
"""


def outcomes(session, calls):
    column = seccomp.MACHINES[os.uname().machine][1]
    words = [[seccomp.NUMBERS[name][column], *arguments] for name, *arguments in calls]
    ran = session.run(["python3", "-c", CALLER], stdin=json.dumps(words))
    assert ran["exitCode"] == 0, ran
    return dict(zip(calls, json.loads(ran["stdout"]), strict=True))


def test_the_guest_cannot_be_slowed_or_limited_but_a_command_can(every_rpc):
    session = every_rpc.create()
    aimed = [("setpriority", 0, 1, 5), ("setpriority", 1, 1, 5), ("setpriority", 2, 0, 5)]
    aimed += [("ioprio_set", 1, 1, 3 << 13), ("ioprio_set", 2, 1, 3 << 13), ("ioprio_set", 3, 0, 3 << 13)]
    aimed += [("prlimit64", 1, 0), ("sched_setaffinity", 1, 8), ("sched_setattr", 1, 0)]
    aimed += [("sched_setparam", 1, 0), ("sched_setscheduler", 1, 5)]
    aimed += [(name, first | JUNK, second | JUNK, *rest) for name, first, second, *rest in aimed]
    assert outcomes(session, aimed) == dict.fromkeys(aimed, "EPERM")
    own = [("setpriority", 0, 0, 19), ("setpriority", 1, 0, 19), ("ioprio_set", 2, 0, 3 << 13), ("prlimit64", 0)]
    assert outcomes(session, own) == dict.fromkeys(own, "ok")
    assert session.sh("ulimit -n 50; ulimit -n; cut -d' ' -f19 /proc/1/stat").split() == ["50", str(os.nice(0))]
    assert session.sh("for signal in $(seq 64); do kill -$signal 1; done; echo sent") == "sent\n"
    assert session.sh("echo alive") == "alive\n"


def test_the_kernels_risky_parts_are_closed(each_rpc):
    session = each_rpc.create()
    namespaces = [0x20000, *(1 << bit for bit in range(25, 31))]
    # The other bit makes each call invalid, so an unfiltered one gives EINVAL.
    denied = [("unshare", flag | 1) for flag in (0x80, *namespaces)] + [("clone", flag | 0x800) for flag in namespaces]
    denied += [("ioctl", -1, request | junk) for request in (0x5412, 0x541C) for junk in (0, JUNK)]
    denied += [(name, -1, -1, -1, -1, -1) for name in seccomp.NUMBERS if name in ALWAYS_DENIED]
    found = outcomes(session, denied)
    assert {call: error for call, error in found.items() if error not in allowed_errors(each_rpc.backend)} == {}
    others = {("clone3",): "ENOSYS", ("unshare", 0x400): "ok", ("ioctl", -1, 0x5413): "EBADF"}
    if each_rpc.backend != "bubblewrap":
        del others["unshare", 0x400]  # the engine's own filter denies it altogether
    assert outcomes(session, list(others)) == others


ALWAYS_DENIED = {
    *("setns", "mount", "umount2", "pivot_root", "mount_setattr", "move_mount", "open_tree", "open_tree_attr"),
    *("fsopen", "fsconfig", "fsmount", "fspick", "bpf", "perf_event_open", "userfaultfd", "add_key", "request_key"),
    *("keyctl", "io_uring_setup", "io_uring_enter", "io_uring_register", "init_module", "finit_module"),
    "delete_module",
}


def allowed_errors(backend):
    return ("EPERM",) if backend == "bubblewrap" else ("EPERM", "ENOSYS")  # an engine hides calls that it does not know


def test_python_node_and_git_work(rpc):
    python = "import multiprocessing as m, threading; threading.Thread().start(); print(m.Pool(2).map(abs, [-1]))"
    node = (
        "require('fs').promises.readFile('f').then(() => console.log(require('child_process').execSync('cat f') + ''))"
    )
    git = "echo hi > f; git init -q; git add f; git -c user.name=a -c user.email=a@b commit -qm m; git ls-files"
    assert rpc.create().sh(f'python3 -c "{python}" && {git} && node -e "{node}"').split() == ["[1]", "f", "hi"]


def test_affinity_can_be_forbidden_altogether(rpc):
    pin = "os.sched_setaffinity(0, os.sched_getaffinity(0))"
    script = "import os; from pinfold.sandbox.guest.harden import forbid_affinity\n"
    script += f"{pin}; print('before'); forbid_affinity(); {pin}"
    ran = rpc.create().run(["env", "PYTHONPATH=/opt/pinfold/kit", "python3", "-c", script])
    assert ran["stdout"] == "before\n" and "PermissionError" in ran["stderr"]


def verdict(program, arch, number, *arguments):
    data = struct.pack("<IIQ6Q", number, arch, 0, *arguments, *[0] * (6 - len(arguments)))
    position = value = 0
    while True:
        code, if_true, if_false, operand = struct.unpack_from("<HBBI", program, 8 * position)
        position += 1
        if code == 0x06:
            return operand
        if code == 0x20:
            [value] = struct.unpack_from("<I", data, operand)
        else:
            holds = {0x15: value == operand, 0x35: value >= operand, 0x45: value & operand}[code]
            position += if_true if holds else if_false


@pytest.mark.parametrize("machine", seccomp.MACHINES)
def test_each_machine_has_the_whole_list_and_refuses_other_abis(machine):
    program = seccomp.build(harden._KERNEL_RULES + harden._GUEST_RULES, machine)
    arch, column = seccomp.MACHINES[machine]
    stopped = {number for number in range(600) if verdict(program, arch, number) != ALLOWED}
    assert stopped == {seccomp.NUMBERS[name][column] for name in (*ALWAYS_DENIED, "clone3")}
    assert verdict(program, arch, seccomp.NUMBERS["prlimit64"][column], JUNK | 1) == EPERM
    assert verdict(program, arch, 0x40000000 | 39) == EPERM  # x32
    assert verdict(program, 0x40000003, 20) == verdict(program, 0x40000028, 20) == KILLED  # i386, 32-bit Arm
