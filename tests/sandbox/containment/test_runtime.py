import docker

from support.rpc import refused


def test_a_runtime_is_passed_to_the_engine_and_never_dropped(rpc):
    engine = docker.from_env()
    # The default would show too, had ours been dropped.
    runtime = min(
        engine.info()["Runtimes"], key=lambda name: (name == engine.info()["DefaultRuntime"], "v2" not in name)
    )
    for name in {"runc", runtime}:
        session = rpc.create(sandbox={"backend": "auto", "runtime": name})
        session.sh("true")
        [container] = engine.containers.list(filters={"label": f"dev.pinfold.sandbox={session.id}"})
        assert container.attrs["HostConfig"]["Runtime"] == name
    with refused("sandbox_unavailable", "no runtime 'absent'", "runc"):
        rpc.create(sandbox={"backend": "auto", "runtime": "absent"})
    with refused("unsupported", "docker"):
        rpc.create(sandbox={"backend": "bubblewrap", "runtime": "runc"})
