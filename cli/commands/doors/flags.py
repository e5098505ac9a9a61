"""`pinfold acp` and `pinfold mcp`: their flags, which are mostly those of `run`."""

from pinfold.cli.commands import Command, Subparsers
from pinfold.cli.commands.run.flags import add_agent_flags, add_check_flags
from pinfold.cli.inputs import values
from pinfold.cli.project.flags import SWITCH, add_folder_flags, add_sandbox_flags

_ACP = """\
Serve the Agent Client Protocol on stdin and stdout, for an editor such as Zed or a JetBrains IDE to start.
Each turn runs in a sandbox, on a fresh copy of the editor's folder. Its changes are applied when you agree.
The folder's pinfold.toml gives defaults for these flags, but for its check and its attempts."""
_ACP_EPILOG = """\
examples:
  pinfold acp
  pinfold acp --agent codex --ask --allow-host pypi.org
"""
_MCP = """\
Serve the Model Context Protocol on stdin and stdout, so that another agent can hand work to sandboxed ones.
These flags and the folder's pinfold.toml are read once, and the calling model can widen none of them."""
_MCP_EPILOG = """\
examples:
  claude mcp add pinfold -- pinfold mcp --budget-usd 10
  codex mcp add pinfold -- pinfold mcp --check "make test" --apply
"""


def add_parser(commands: Subparsers) -> None:
    acp = commands.add_parser("acp", help="be an agent in your editor", description=_ACP, epilog=_ACP_EPILOG)
    acp.set_defaults(run=Command.ACP)
    mcp = commands.add_parser("mcp", help="offer jobs as tools to another agent", description=_MCP, epilog=_MCP_EPILOG)
    mcp.set_defaults(run=Command.MCP)

    for parser, scope in ((acp, "for each turn"), (mcp, "for all jobs together")):
        add_agent_flags(parser)
        add_folder_flags(parser, folder=parser is mcp, ref=False)
        add_check_flags(checks := parser.add_argument_group("checks").add_argument)
        add_sandbox_flags(parser)
        limits = parser.add_argument_group("limits").add_argument
        limits("--budget-usd", type=values.dollars, metavar="USD", help=f"{scope}, or none (default: 20)")
        limits("--timeout", type=values.duration, metavar="DURATION", help="for each job or turn, such as 10m")
        limits("--policy", type=values.path, metavar="FILE", help="rules for tool calls, as JSON or TOML")
        if parser is acp:
            limits("--ask", action="store_true", help="ask before every command and edit in the sandbox")
        else:
            limits("--apply", action="store_true", help="let the calling model apply a patch that has passed")
            checks("--attempts", type=int, metavar="N", help="for each new job (default: one for each --agent)")
            checks("--first", action=SWITCH, help="stop the other attempts at the first pass")
