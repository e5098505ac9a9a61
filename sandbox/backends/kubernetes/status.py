"""Reads a pod's status: what it waits for, or how it ended. The words are the cluster's."""

import math

from pinfold.sandbox.backends.base import SandboxGone
from pinfold.sandbox.backends.docker.image import lacks
from pinfold.sandbox.link.channels import Json

PULL_FAILED = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError")
HOPELESS = ("ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
_KILLED = 137


def is_running(pod: Json, container: str) -> bool:
    return any(each["name"] == container and "running" in each["state"] for each in _containers(pod))


def is_finished(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def obstacle(pod: Json) -> tuple[str, str] | None:
    """The reason and the message of what holds up its start."""
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return scheduled.get("reason", "Unschedulable"), scheduled.get("message", "")
    for each in _containers(pod):
        if (waiting := each["state"].get("waiting", {})).get("message"):
            return waiting.get("reason", ""), waiting["message"]
    return None


def ending(pod: Json | None) -> SandboxGone | None:
    if pod is None:
        return SandboxGone("the sandbox's pod was deleted")
    disruption = _condition(pod, "DisruptionTarget")
    if pod["status"].get("reason") and is_finished(pod):
        return SandboxGone(f"the cluster ended the sandbox's pod: {_words(pod['status'])}")
    if disruption.get("status") == "True" and (is_finished(pod) or "deletionTimestamp" in pod["metadata"]):
        return SandboxGone(f"the cluster evicted the sandbox's pod: {_words(disruption)}")
    if "deletionTimestamp" in pod["metadata"]:
        return SandboxGone("the sandbox's pod was deleted")
    for each in _containers(pod):
        end = each["state"].get("terminated")
        if end and (end["exitCode"] or each in pod["status"].get("containerStatuses", [])):
            if "executable file not found" in end.get("message", ""):
                return SandboxGone(lacks(pod["spec"]["containers"][0]["image"], "python3"))
            gone = SandboxGone(f"the sandbox's pod exited with {end['exitCode']}: {_words(end)}")
            if end.get("reason") == "OOMKilled" and end["exitCode"] == _KILLED:
                gone.oom_kills = math.inf
            return gone
    return SandboxGone("the sandbox's pod has ended") if is_finished(pod) else None


def _containers(pod: Json) -> list[Json]:
    return [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]


def _condition(pod: Json, kind: str) -> Json:
    return next((each for each in pod["status"].get("conditions", []) if each["type"] == kind), {})


def _words(part: Json) -> str:
    return ": ".join(part[name].strip()[-2000:] for name in ("reason", "message") if part.get(name))
