"""`make bench`: Pinfold beside its peers and the floor. Times are medians, with the middle half in brackets."""

import argparse
import os
import sys
from pathlib import Path

import psutil
from chart import chart
from groups.agent_turn import agent_turn
from groups.applying import apply_to_branch
from groups.console import console
from groups.events import events, more_events
from groups.gateway import gateway
from groups.jobs import checked_job
from groups.live import folders, forwarded_port, keystrokes, sync_streams
from groups.loop_step import loop_step
from groups.many_sessions import idle_sessions, more_sessions
from groups.sessions import commands, reads, session_start
from groups.startup import startup
from groups.votes import votes
from groups.whole_job import whole_job
from groups.workflow_step import workflow_step
from groups.workspace import larger_file, workspace_snapshot, workspace_start
from harness import daemon

GROUPS = (
    whole_job,
    checked_job,
    session_start,
    commands,
    reads,
    folders,
    keystrokes,
    forwarded_port,
    sync_streams,
    agent_turn,
    events,
    gateway,
    workspace_start,
    workspace_snapshot,
    larger_file,
    apply_to_branch,
    idle_sessions,
    more_events,
    more_sessions,
    console,
    startup,
    loop_step,
    votes,
    workflow_step,
)


def main() -> int:
    groups = {group.__name__: group for group in GROUPS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"all by default: {', '.join(groups)}")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the rows, as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(groups):
        parser.error(f"there is no group {unknown.pop()}; choose from {', '.join(groups)}")

    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}\n")
    print("| Work | Pinfold | Beside | Ratio, target | Holds |\n|---|---|---|---|---|")
    rows = []
    psutil.cpu_times_percent()  # the next call covers the time since this one
    for name in arguments.groups or groups:
        with daemon() as socket:
            for row in groups[name](socket):
                verdict = "" if row.share is None else "yes" if row.holds else "NO"
                print(f"| {row.work} | {row.ours} | {row.beside} | {row.target} | {verdict} |", flush=True)
                if row.share is not None:
                    rows.append(row)
    if arguments.chart:
        arguments.chart.write_text(chart(rows))
    missed = [row for row in rows if not row.holds]
    print(f"\n{len(rows) - len(missed)} of {len(rows)} rows with a target hold.")
    print(f"Other virtual machines took {psutil.cpu_times_percent().steal:.1f}% of the CPU time.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
