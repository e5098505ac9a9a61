"""`pinfold port`."""

from argparse import Namespace

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import live
from pinfold.cli.render import output
from pinfold.cli.render.tables import print_table
from pinfold.client.client import Client
from pinfold.contract.errors import InvalidParams


@with_client
async def run(client: Client, args: Namespace) -> int:
    if args.close and args.port is None:
        raise InvalidParams("--close needs the sandbox's port, as in `pinfold port --close 3f2a 5173`")
    async with live(client, args.session) as session_id:
        if args.port is None:
            ports = await client.ports.list(session_id)
            if args.json:
                output.print_json({"ports": [each.to_wire() for each in ports]})
            else:
                print_table([("PORT", "ADDRESS"), *((each.port, each.url) for each in ports)])
            return exits.DONE
        host_port, port = args.port
        if args.close:
            await client.ports.close(session_id, port)
            output.print_result(args.json, {})
        else:
            forwarded = await client.ports.forward(session_id, port, host_port=host_port)
            output.print_result(args.json, forwarded.to_wire(), forwarded.url)
    return exits.DONE
