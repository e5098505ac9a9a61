"""`pinfold completion`: its flags."""

from pinfold.cli.commands import Command, Subparsers

_EXAMPLES = """\
examples:
  eval "$(pinfold completion bash)"    in ~/.bashrc
  eval "$(pinfold completion zsh)"     in ~/.zshrc, after compinit
  pinfold completion fish > ~/.config/fish/completions/pinfold.fish
"""


def add_parser(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "completion",
        help="print a script for shell completion",
        description="Print a script that completes commands, flags, and the session ids of a running daemon.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    parser.set_defaults(run=Command.COMPLETION)
