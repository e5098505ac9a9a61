from pinfold.testing import Reply
from support.rpc import refused

SCRIPT = {
    "origin-1": [Reply(write=("one", "1\n")), Reply("One.")],
    "origin-2": [Reply(shell="echo 2 > two; echo changed > one"), Reply("Two.")],
}


def changed(session, **params):
    return [file["path"] for file in session.call("workspace.diff", **params)["files"]]


def test_forks_have_the_conversation_and_files_of_their_turn_and_nothing_of_each_other(agents):
    origin = agents.create(SCRIPT, systemPrompt="Be the origin.")
    first, second = (origin.turn(prompt)["turnId"] for prompt in SCRIPT)
    assert (changed(origin, turnId=first), changed(origin, turnId=second)) == (["one"], ["one", "two"])

    def fork(name, **params):
        script = {f"fork-{name}": [Reply(shell=f"touch {name}")]}
        session = agents.create(script, resumeSessionId=origin.id, atTurnId=first, **params)
        turn = session.turn(f"fork-{name}")
        assert (turn["filesChanged"], turn["usage"]["inputTokens"]) == ([name], 200 if agents.is_real else 0)
        return session

    left = fork("left")
    assert changed(origin) == ["one", "two"]
    assert agents.recalled(origin, *SCRIPT, "fork-left") == [*SCRIPT]
    origin.call("sessions.stop")
    right = fork("right", systemPrompt="Be the fork.")
    for name, session in {"left": left, "right": right}.items():
        assert agents.recalled(session, *SCRIPT, "fork-left", "fork-right") == ["origin-1", f"fork-{name}"]
        assert (changed(session), session.read("one")) == (sorted([name, "one"]), "1\n")
        if agents.is_real:
            assert ("Be the origin." if name == "left" else "Be the fork.") in agents.sent()
    assert changed(origin, turnId=first) == ["one"]

    grandchild = agents.create(resumeSessionId=left.id)
    assert agents.recalled(grandchild, *SCRIPT, "fork-left") == ["origin-1", "fork-left"]
    resumed = agents.create(resumeSessionId=origin.id)
    assert (agents.recalled(resumed, *SCRIPT), resumed.read("one")) == ([*SCRIPT], "changed\n")
    fresh = agents.create(fromSessionId=origin.id, atTurnId=first)
    assert (agents.recalled(fresh, *SCRIPT), changed(fresh)) == ([], ["one"])
    assert agents.rpc.create("none", fromSessionId=left.id).sh("ls") == "left\none\n"


def test_a_fork_in_docker_of_a_session_in_the_middle_of_a_turn(agents):
    agents.rpc.backend = "docker"
    origin = agents.create({"origin-1": SCRIPT["origin-1"], "origin-2": [Reply(shell="touch half; sleep 7000")]})
    origin.turn("origin-1")
    running = origin.post("origin-2")
    origin.sh("until [ -e half ]; do sleep 0.05; done")
    with refused("conflict", "has not ended"):
        agents.create(resumeSessionId=origin.id, atTurnId=running)
    fork = agents.create(resumeSessionId=origin.id)
    assert (agents.recalled(fork, *SCRIPT), changed(fork)) == (["origin-1"], ["one"])


def test_a_stopped_turn_can_be_carried_on(agents):
    origin = agents.create({"origin-1": [Reply(shell="touch half; sleep 7000")]}, prompt="origin-1")
    origin.sh("until [ -e half ]; do sleep 0.05; done")
    origin.call("sessions.stop")
    resumed = agents.create(resumeSessionId=origin.id)
    assert (agents.recalled(resumed, "origin-1"), changed(resumed)) == (["origin-1"], ["half"])


def test_a_bad_fork_is_refused_and_changes_nothing(rpc, model):
    origin, other = rpc.mock(), rpc.mock()
    origin.turn()
    foreign, before, count = (
        other.turn()["turnId"],
        origin.call("sessions.get"),
        len(rpc.call("sessions.list")["sessions"]),
    )
    for turn_id in ("nope", foreign):
        with refused("not_found", turn_id):
            origin.call("workspace.diff", turnId=turn_id)
        for source in ("resumeSessionId", "fromSessionId"):
            with refused("not_found", turn_id):
                rpc.mock(**{source: origin.id}, atTurnId=turn_id)
    with refused("invalid_params", "cannot be resumed as codex", "fromSessionId"):
        rpc.agent("codex", model, resumeSessionId=origin.id)
    with refused("invalid_params", "atTurnId"):
        rpc.mock(atTurnId=foreign)
    with refused("session_not_found"):
        rpc.mock(resumeSessionId="nope")
    assert (origin.call("sessions.get"), len(rpc.call("sessions.list")["sessions"])) == (before, count)
