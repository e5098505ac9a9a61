"""The pods that Pinfold asks for. Each meets the `restricted` Pod Security level."""

import hashlib
import math
import re
from pathlib import Path

from pinfold.contract import layout
from pinfold.sandbox import guest
from pinfold.sandbox.backends.base import SandboxSpec, guest_command
from pinfold.sandbox.backends.kubernetes.settings import KubernetesSettings
from pinfold.sandbox.guest.pod_setup import BOX
from pinfold.sandbox.link.channels import Json

OWNER_LABEL = "pinfold.dev/owner"
NAME_LABEL = "pinfold.dev/sandbox"
SETUP, SANDBOX, WITNESS = "setup", "sandbox", "witness"  # the containers

_ROLE_LABEL = "pinfold.dev/role"
_SOURCE_VARIABLE = "PINFOLD_POD_SETUP"
_FIRST_OWN_USER, _OWN_USERS = 2**30, 2**29  # above what distributions and container managers hand out
_GRACE_SECONDS = 12  # so long an evicted pod stays, for us to read why


def pod_name(owner: str, name: str) -> str:
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower())
    return f"pinfold-{owner}-{plain}-{hashlib.sha256(name.encode()).hexdigest()[:5]}"


def user_of(settings: KubernetesSettings, pod: str) -> int:
    """RLIMIT_NPROC counts a user's processes on the whole node, so no two pods may share one."""
    return settings.run_as_user or _FIRST_OWN_USER + int(hashlib.sha256(pod.encode()).hexdigest(), 16) % _OWN_USERS


def setup_command(*arguments: object) -> list[str]:
    """Runs guest/pod_setup.py, in a container that has no file of ours yet."""
    boot = f"import os; exec(os.environ[{_SOURCE_VARIABLE!r}])"
    return ["python3", "-I", "-S", "-B", "-X", "utf8", "-c", boot, *map(str, arguments)]


def sandbox_pod(settings: KubernetesSettings, owner: str, spec: SandboxSpec, image: str) -> Json:
    cpus, memory_mb = spec.limits.cpus, spec.limits.memory_mb
    requests = _amounts(min(cpus, settings.cpu_request), min(memory_mb, settings.memory_request_mb))
    setup = _setup_container(settings, SETUP, image, "wait", settings.start_timeout + settings.abandon_after) | {
        "resources": {"requests": requests, "limits": _amounts(max(cpus, 1), max(memory_mb, 128))},
        "volumeMounts": [{"name": "box", "mountPath": BOX}],
    }
    last_at = {bind.target: number for number, bind in enumerate(spec.binds)}
    sandbox = _container(settings, SANDBOX, image) | {
        "command": guest_command(None, spec.name),
        "args": [str(each) for each in (settings.abandon_after, layout.MODEL_PORT, layout.EGRESS_PORT)],
        "workingDir": layout.WORKSPACE,
        "resources": {"requests": requests, "limits": _amounts(cpus, memory_mb)},
        "volumeMounts": [
            {"name": "box", "subPath": str(number), "mountPath": target, "readOnly": not spec.binds[number].writable}
            for target, number in last_at.items()
        ],
    }
    contents = {"initContainers": [setup], "containers": [sandbox], "volumes": [{"name": "box", "emptyDir": {}}]}
    return _pod(settings, owner, spec.name, SANDBOX, spec.runtime, contents)


def witness_pod(settings: KubernetesSettings, owner: str, name: str, image: str) -> Json:
    witness = _setup_container(settings, WITNESS, image, "witness", settings.start_timeout + settings.abandon_after)
    witness["resources"] = {"requests": _amounts(0.01, 32), "limits": _amounts(1, 256)}
    return _pod(settings, owner, name, WITNESS, None, {"containers": [witness]})


def _pod(settings: KubernetesSettings, owner: str, name: str, role: str, runtime: str | None, contents: Json) -> Json:
    user = user_of(settings, pod_name(owner, name))
    # Not for the whole pod, or its pause process would take one of the session's `pids`.
    for container in (*contents.get("initContainers", []), *contents["containers"]):
        container["securityContext"] |= {"runAsUser": user, "runAsGroup": user}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(owner, name),
            "labels": {OWNER_LABEL: owner, NAME_LABEL: name, _ROLE_LABEL: role},
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        },
        "spec": {
            **contents,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "sandbox",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "securityContext": {
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "imagePullSecrets": [{"name": secret} for secret in settings.image_pull_secrets],
            "runtimeClassName": settings.runtime_class or runtime,
            "nodeSelector": settings.node_selector,
            "tolerations": [each.model_dump(by_alias=True, exclude_none=True) for each in settings.tolerations],
        },
    }


def _container(settings: KubernetesSettings, name: str, image: str) -> Json:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": settings.image_pull_policy,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _setup_container(settings: KubernetesSettings, name: str, image: str, *arguments: object) -> Json:
    source = Path(guest.__file__).with_name("pod_setup.py").read_text()
    return _container(settings, name, image) | {
        "command": setup_command(*arguments),
        "env": [{"name": _SOURCE_VARIABLE, "value": source}],
    }


def _amounts(cpus: float, memory_mb: int) -> Json:
    return {"cpu": f"{math.ceil(cpus * 1000)}m", "memory": f"{memory_mb}Mi"}
