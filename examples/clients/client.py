"""Runs the mock agent on the daemon, shows what it says on stderr, and prints its patch.

Usage: python client.py FOLDER PROMPT
"""

import sys

import pinfold

# For a real agent, name "claude-code" or "codex" and leave out the options.
SCRIPT = [[{"run": "echo hello > hello.txt"}, {"say": "I wrote hello.txt."}]]


def main(folder: str, prompt: str) -> int:
    with pinfold.SyncClient() as client:
        session = client.create_session("mock", cwd=folder, prompt=prompt, options={"script": SCRIPT})
        for event in client.stream_events(session.session_id, types=["agent.message.text"]):
            print(f"agent: {event.text!r}", file=sys.stderr)  # quoted, so that it cannot steer the terminal
        sys.stdout.buffer.write(client.workspace.diff(session.session_id).patch)
        return 0 if client.get_session(session.session_id).end_reason == "completed" else 1


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        sys.exit(main(*sys.argv[1:]))
    except pinfold.PinfoldError as error:
        sys.exit(str(error))
