"""The variables that a sandbox starts with: those of a login, and those that lead each runtime to the proxy."""

from pinfold.contract import layout
from pinfold.daemon.state.records import Plan

_PROXY = f"http://127.0.0.1:{layout.EGRESS_PORT}"
# Only what every runtime understands. The guest keeps the sandbox's other addresses from the proxy.
_DIRECT = "127.0.0.1,localhost,::1,0.0.0.0,sandbox"
# Set even with no host allowed, so that an attempt is reported, with the flag that would admit it.
PROXY_ENVIRONMENT = {
    spelling: value
    for name, value in {"http_proxy": _PROXY, "https_proxy": _PROXY, "no_proxy": _DIRECT}.items()
    for spelling in (name, name.upper())
}
# Not for JAVA_TOOL_OPTIONS, which makes every JVM print a line on stderr.
_JAVA_PROXY = " ".join(
    f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={layout.EGRESS_PORT}" for scheme in ("http", "https")
)
_PROXY_OPTIONS = {
    "ANT_OPTS": _JAVA_PROXY,
    "GRADLE_OPTS": _JAVA_PROXY,
    "MAVEN_OPTS": f"{_JAVA_PROXY} -Daether.connector.http.useSystemProperties=true",
    "NODE_OPTIONS": f"--require {layout.GUEST_BUNDLE}/pinfold/sandbox/guest/node_proxy.cjs",
    "SBT_OPTS": _JAVA_PROXY,
}


def base_environment(plan: Plan) -> dict[str, str]:
    environment = {"USER": "agent", "LOGNAME": "agent", **PROXY_ENVIRONMENT}
    if plan.sandbox.image is None:  # an image may have no bash, and has its own /etc/gitconfig
        environment["SHELL"] = "/bin/bash"
        if "EMAIL" in (plan.sandbox.env or {}):  # git would prefer the address in the sandbox's /etc/gitconfig
            environment["GIT_CONFIG_NOSYSTEM"] = "1"
    return environment


def proxy_options(plan: Plan) -> dict[str, str]:
    """Options to put before any that these variables hold. A variable that the session sets to nothing gets none."""
    if not (plan.sandbox.allow_hosts or plan.sandbox.setup_allow_hosts):
        return {}
    return {name: options for name, options in _PROXY_OPTIONS.items() if (plan.sandbox.env or {}).get(name) != ""}
