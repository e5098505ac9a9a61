"""The floor for events: parse, insert in batches and send, with no sandbox, session or protocol.

Usage: bare_events.py DATABASE COUNT. Lines come from a child, and leave on stdout once they are committed.
"""

import asyncio
import sys

import aiosqlite
from pydantic import BaseModel

BATCH = 500
PRODUCER = """
import json, sys
for n in range(int(sys.argv[1])):
    print(json.dumps({"type": "agent.message.chunk", "timestamp": "2026-01-01T00:00:00.000000Z", "trace_id": "t" * 32,
        "run_id": "r" * 16, "span_id": "s" * 16, "session_id": "i" * 16, "seq": n, "block_id": "b", "delta": f"{n} "}))
"""


class Event(BaseModel):
    type: str
    timestamp: str
    trace_id: str
    run_id: str
    span_id: str
    session_id: str
    seq: int
    block_id: str
    delta: str


async def main(path: str, count: str) -> None:
    async with aiosqlite.connect(path) as database:
        await database.executescript(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
               CREATE TABLE events (session_id TEXT, seq INTEGER, body TEXT, PRIMARY KEY (session_id, seq))"""
        )
        print(flush=True)  # the clock starts here
        producer = await asyncio.create_subprocess_exec(sys.executable, "-ISc", PRODUCER, count, stdout=-1, limit=2**20)
        rows = []
        while line := await producer.stdout.readline():
            event = Event.model_validate_json(line)
            rows.append((event.session_id, event.seq, event.model_dump_json()))
            if len(rows) == BATCH or event.seq == int(count) - 1:
                await database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
                await database.commit()
                print(*(body for _, _, body in rows), sep="\n", flush=True)
                rows = []
        await producer.wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
