"""`pinfold send`, `interrupt`, `approve` and `fork`."""

import os
from argparse import Namespace
from contextlib import aclosing, closing

from pinfold.cli import exits
from pinfold.cli.commands.connecting import say_whose_config, with_client
from pinfold.cli.commands.run.inputs import read_policy, read_prompt
from pinfold.cli.commands.sessions.logs import narrate
from pinfold.cli.commands.sessions.lookup import live, resolve, resolve_approval, resolve_turn
from pinfold.cli.inputs.reading import given
from pinfold.cli.render import output
from pinfold.cli.render.progress import open_progress
from pinfold.cli.render.tables import local_time
from pinfold.cli.render.wording import describe_question
from pinfold.client.client import Client
from pinfold.client.jobs.keys import own_model_api, vendors_by_kind
from pinfold.contract.errors import InvalidParams, SessionEnded, SessionNotFound
from pinfold.contract.events import ApprovalRequestedEvent, SessionEndedEvent, TurnCompletedEvent
from pinfold.contract.sessions import Approval
from pinfold.contract.settings import Budget, SandboxSettings


@with_client
async def send(client: Client, args: Namespace) -> int:
    is_piped = args.prompt is None and args.prompt_file is None and not os.isatty(0)
    prompt = read_prompt("-" if is_piped else args.prompt, args.prompt_file)
    async with live(client, args.session) as session_id:
        session = await client.get_session(session_id)
        turn_id = await client.post_message(session_id, prompt)
    if args.wait:
        return await _follow_turn(client, session.session_id, turn_id, session.last_seq, args.json)
    output.print_result(args.json, {"sessionId": session.session_id, "turnId": turn_id}, turn_id)
    return exits.DONE


@with_client
async def interrupt(client: Client, args: Namespace) -> int:
    async with live(client, args.session) as session_id:
        session = await client.interrupt_session(session_id)
    output.print_result(args.json, session.to_wire(), session.session_id)
    return exits.DONE


@with_client
async def approve(client: Client, args: Namespace) -> int:
    if args.approval is None:
        if args.deny or args.reason is not None or args.arguments is not None:
            raise InvalidParams("name the approval to answer; `pinfold approve` lists the open ones")
        approvals = await client.approvals.list()
        if args.json:
            output.print_json({"approvals": [approval.to_wire() for approval in approvals]})
        elif approvals:
            output.print_text("\n\n".join(map(_describe_approval, approvals)))
        else:
            output.say("No call waits for approval.")
        return exits.DONE
    if args.deny and args.arguments is not None:
        raise InvalidParams("--arguments changes a call that runs, and --deny refuses it; drop one of the two")
    approval_id = await resolve_approval(client, args.approval)
    await client.approvals.respond(approval_id, not args.deny, reason=args.reason, arguments=args.arguments)
    verdict = "denied" if args.deny else "allowed"
    output.print_result(args.json, {"approvalId": approval_id, "allow": not args.deny}, f"{verdict} {approval_id}")
    return exits.DONE


@with_client
async def fork(client: Client, args: Namespace) -> int:
    has_prompt = args.prompt is not None or args.prompt_file is not None
    prompt = read_prompt(args.prompt, args.prompt_file) if has_prompt or args.wait else None
    policy = read_policy(args.policy) if args.policy else None
    await say_whose_config(client)
    origin = await client.get_session(await resolve(client, args.session))
    kind = args.agent or origin.kind
    resumes = args.agent is None and kind != "none"
    backend = None  # The fork then inherits the original's backend and image.
    if args.image:
        backend = "docker" if origin.backend == "bubblewrap" else origin.backend  # bubblewrap takes no image
    session = await client.create_session(
        kind,
        prompt=prompt,
        keep_alive=args.keep_alive,
        resume_session_id=origin.session_id if resumes else None,
        from_session_id=None if resumes else origin.session_id,
        at_turn_id=await resolve_turn(client, origin.session_id, args.at),
        model=args.model,
        model_api=own_model_api((resumes and origin.model_api) or (await vendors_by_kind(client)).get(kind)),
        sandbox=given(SandboxSettings, backend=backend, image=args.image, allow_hosts=args.allow_host),
        policy=policy,
        budget=given(Budget, usd=args.budget_usd, timeout=args.timeout),
    )
    if args.wait:
        return await _follow_turn(client, session.session_id, None, 0, args.json)
    output.print_result(args.json, session.to_wire(), session.session_id)
    return exits.DONE


def _describe_approval(approval: Approval) -> str:
    question = describe_question(ApprovalRequestedEvent(**approval.model_dump()))
    return f"{approval.approval_id}, open until {local_time(approval.expires_at)}\n{question}"


async def _follow_turn(client: Client, session_id: str, turn_id: str | None, after: int, as_json: bool) -> int:
    """Without `turn_id`: the first one."""
    end = await _watch_until_end(client, session_id, turn_id, after)
    if as_json:
        output.print_json(end.to_wire())
    elif end.response and not (os.isatty(output.STDOUT) and os.isatty(output.STDERR)):  # A terminal showed it.
        output.print_text(end.response)
    output.say(narrate(end) or "")
    return exits.of_reason(end.finish_reason)


async def _watch_until_end(client: Client, session_id: str, turn_id: str | None, after: int) -> TurnCompletedEvent:
    with closing(open_progress()) as progress:
        async with aclosing(client.stream_events(session_id, after=after)) as stream:
            async for event in stream:
                if isinstance(event, ApprovalRequestedEvent):  # An earlier turn's approval delays this turn too.
                    progress.line(narrate(event) or "", "yellow")
                elif isinstance(event, SessionEndedEvent):
                    raise SessionEnded(f"the session ended first, as {event.reason}: {event.error or 'see its logs'}")
                elif turn_id is None or event.turn_id in (None, turn_id):
                    progress.show(event)
                    if isinstance(event, TurnCompletedEvent):
                        return event
    raise SessionNotFound(f"session {session_id} was deleted before the turn ended")
