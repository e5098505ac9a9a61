"""The virtual machine of `scripts/with-vm`, as its users reach it: through ssh, in real logins."""

import os
import secrets
import shlex
import subprocess
import time
from pathlib import Path

from support.rpc import Rpc

PATIENCE = 1500  # an emulated processor is some twenty times slower, and may be shared


class Machine:
    def __init__(self):
        assert "PINFOLD_TEST_VM" in os.environ, "run these tests with `make test-hosts`, which boots a machine"
        self.folder = Path(os.environ["PINFOLD_TEST_VM"])
        self._logins = []

    @property
    def console(self):
        return (self.folder / "console").read_text(errors="replace")

    def log_in(self, user):
        """Waits until the machine has booted."""
        login = Login(self, user)
        self._logins.append(login)
        self.wait_until(login.open)
        return login

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert time.monotonic() < deadline, f"the condition never held; the console has:\n{self.console[-3000:]}"
            time.sleep(0.5)
        return value

    def close(self):
        for login in self._logins:
            login.close()


class Login:
    """One ssh connection, which is one session of logind's. All its commands run in that."""

    def __init__(self, machine, user):
        self.user = user
        self.profile = ""  # runs before each script
        self._machine = machine
        self._control = machine.folder / f"login-{secrets.token_hex(4)}"
        self._ssh = ["ssh", "-F", machine.folder / "ssh_config", "-S", self._control, "-l", user]
        self._master = None

    def open(self):
        """Whether it is open by now."""
        if self._master is None or self._master.poll() is not None:
            command = [*self._ssh, "-MNq", "-oConnectTimeout=20", "vm"]
            self._master = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return self._control.exists()

    def close(self):
        self._master.terminate()
        self._master.wait()

    def run(self, script, stdin=""):
        command = [*self._ssh, "vm", shlex.join(["bash", "-ec", f"{self.profile}\n{script}"])]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=PATIENCE)

    def sh(self, script, stdin=""):
        """Its stdout. It must succeed."""
        ran = self.run(script, stdin)
        assert ran.returncode == 0, f"{script}\n{ran.stdout}{ran.stderr}"
        return ran.stdout

    def share_port(self, port):
        """Makes a port of our loopback answer on the machine's."""
        subprocess.run([*self._ssh, "-O", "forward", "-R", f"127.0.0.1:{port}:127.0.0.1:{port}", "vm"], check=True)

    def rpc(self, socket, backend):
        """A client whose connections come from this user."""
        near = self._machine.folder / f"socket-{secrets.token_hex(4)}"
        subprocess.run([*self._ssh, "-O", "forward", "-L", f"{near}:{socket}", "vm"], check=True)
        return Rpc(near, backend)
