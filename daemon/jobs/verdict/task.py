"""What a job judges by."""

from pydantic import BaseModel

from pinfold.common.check_command import as_typed


class Task(BaseModel):
    """What a job asks for, and judges by. It is stored with the job."""

    prompt: str
    cwd: str | None
    check: str | None
    protect: list[str]
    may_change: list[str]

    @property
    def is_judged(self) -> bool:
        return self.check is not None or bool(self.protect)

    @property
    def command(self) -> str:
        return as_typed(self.check or "")
