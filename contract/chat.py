"""Parameters and result of `sessions.chat`."""

from pinfold.contract.model import Result
from pinfold.contract.processes import StartedProcess, WindowSize
from pinfold.contract.sessions import SessionParams
from pinfold.contract.settings import Environment


class ChatParams(SessionParams):
    tty: WindowSize = WindowSize()
    env: Environment | None = None
    """For the screen alone, such as `COLORTERM`."""


class Chat(Result):
    turn_id: str
    """The whole chat is this one turn."""
    process: StartedProcess
    """The screen. `processes.logs`, `input` and `resize` reach its terminal."""
    rejoined: bool
    """The chat was open before this call."""
    after: int
    """The `seq` before the turn's first event."""
