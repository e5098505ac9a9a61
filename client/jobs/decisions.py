"""Remembers whether the user took a job's patch or turned it down. The folder cannot tell, once they edit it again."""

from pathlib import Path
from typing import Literal, get_args

from pinfold.client.apply.records import data_folder
from pinfold.contract.errors import InternalError

Decision = Literal["applied", "rejected"]


def record_decision(job_id: str, decision: Decision) -> None:
    place = _place(job_id, decision)
    try:
        place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        place.touch()
    except OSError as error:
        raise InternalError(f"the changes were {decision}, but {place} cannot be written: {error.strerror}") from None


def decision_on(job_id: str) -> Decision | None:
    decisions: tuple[Decision, ...] = get_args(Decision)
    return next((each for each in decisions if _place(job_id, each).exists()), None)


def _place(job_id: str, decision: Decision) -> Path:
    return data_folder() / "decisions" / f"{job_id}.{decision}"
