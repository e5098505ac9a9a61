"""Checks what a run is given, before anything is spent on it."""

from collections.abc import Sequence

from pinfold.runtime.checks import require_count, require_function, require_known, require_signal
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.llm import Message
from pinfold.runtime.run import AgentLike, RunOptions


def check_run(agent: AgentLike, message: str, options: RunOptions, *, takes_images: bool = False) -> None:
    if not callable(getattr(agent, "system_prompt", None)):
        raise ConfigError(f"a run takes an agent first, such as Agent('helper'), not {agent!r:.80}")
    if not isinstance(message, str):
        raise ConfigError(f"the message must be text, not {type(message).__name__}; give earlier ones as history=")
    require_known(options, RunOptions.__annotations__, "a run")
    if "max_iterations" in options:
        require_count(options["max_iterations"], "max_iterations")
    if (confirm := options.get("confirm")) is not None:
        require_function(confirm, "confirm")
    if (executor := options.get("tool_executor")) is not None:
        require_function(getattr(executor, "execute", None), "tool_executor's `execute`")
    if (signal := options.get("signal")) is not None:
        require_signal(signal)
    history = options.get("history") or ()
    if isinstance(history, str) or not isinstance(history, Sequence):
        raise ConfigError("history must be a list of Message, such as an earlier result's `messages`")
    for each in history:
        if not isinstance(each, Message):
            raise ConfigError(f"history holds {each!r:.80}, not a Message; convert_history takes stored ones")
    if not takes_images and (options.get("images") or any(each.images for each in history)):
        raise ConfigError("a coding agent takes no images in messages; put the file in its folder, and name it")


def opening_messages(message: str, options: RunOptions) -> list[Message]:
    return [*(options.get("history") or ()), Message("user", message, images=options.get("images") or ())]
