"""Logging out and shutting down while sandboxes are at work."""

import pytest

from hosts.sites import ending
from support.rpc import Session

WAIT = {"run": "until [ -e /tmp/go ]; do sleep 0.5; done"}


def at_work(site):
    """A session in mid-turn, in a copy of a folder."""
    session = site.rpc.mock([{"run": "echo kept >f"}, WAIT], prompt="go", cwd=site.folder())
    session.wait_for("tool.end")
    return session


def log_in_again(machine, site, session):
    site.shell = machine.log_in(site.shell.user)
    site.rpc = site.shell.rpc(site.socket, site.rpc.backend)
    return Session(site.rpc, session.answer)


@pytest.mark.parametrize(("lingers", "reason"), [(True, "completed"), (False, "sandbox_lost")])
def test_a_logout_ends_a_user_services_turn_unless_it_lingers(machine, root, site_of, lingers, reason):
    site = site_of("user_service")
    user, session = site.shell.user, at_work(site)
    root.sh(f"loginctl {'enable' if lingers else 'disable'}-linger {user}")
    site.shell.close()
    if lingers:
        machine.wait_until(lambda: root.sh(f"loginctl show-user --value -p State {user}") == "lingering\n")
    else:
        state = f"systemctl show --value -p ActiveState user-runtime-dir@$(id -u {user})"
        machine.wait_until(lambda: root.sh(state) == "inactive\n")
    session = log_in_again(machine, site, session)
    if lingers:
        with session.rpc.connect() as wire:
            wire.send("processes.run", sessionId=session.id, command="touch /tmp/go")  # the end may cut it short
            session.events()
    assert ending(session) == reason


def test_no_sandbox_holds_up_a_shutdown(machine, root, site_of):
    """The machine's units have an hour to stop, so one that waited for a sandbox would outlast our patience."""
    for name in ("system_service", "system_service_alone", "rootless_podman", "from_a_login"):
        at_work(site_of(name))
    root.run("systemctl poweroff")
    machine.wait_until(lambda: "reboot: Power down" in machine.console)
    assert "Sending SIGKILL to PID" not in machine.console
