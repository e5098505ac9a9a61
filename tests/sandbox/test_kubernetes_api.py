"""What a small, healthy cluster never does, by a stand-in for its API server. tests/cluster has the real one."""

import base64
import json
import re
import ssl
import subprocess
import tempfile
from contextlib import aclosing, suppress
from types import SimpleNamespace

import anyio
import pytest
from aiohttp import web

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.base import Limits, SandboxSpec
from pinfold.sandbox.backends.kubernetes import credentials, manifests
from pinfold.sandbox.backends.kubernetes.api import Pods, Refused
from pinfold.sandbox.backends.kubernetes.isolation import Witnesses
from pinfold.sandbox.backends.kubernetes.settings import KubernetesSettings
from pinfold.sandbox.link.connection import Unreachable

UNAUTHORIZED = {"message": "Unauthorized", "reason": "Unauthorized"}


def certify(folder, name):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", f"{name}.key", "-out", f"{name}.pem"], cwd=folder, check=True)


@pytest.fixture
async def cluster(tmp_path):
    """Its `answer` is for the test to set."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    for name in ("server", "first", "second"):
        certify(tmp_path, name)
        context.load_verify_locations(tmp_path / f"{name}.pem")
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    stand_in = SimpleNamespace(seen=[])

    async def handle(request):
        stand_in.seen.append(anyio.current_time())
        return stand_in.answer(request)

    await (runner := web.ServerRunner(web.Server(handle))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()

    def issue(name):
        server = {"server": f"https://127.0.0.1:{runner.addresses[0][1]}", "certificate-authority": "server.pem"}
        user = {"tokenFile": "token", "client-certificate": f"{name}.pem", "client-key": f"{name}.key"}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": server}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / "token").write_text(f"{name}\r\n")
        (tmp_path / "kubeconfig").write_text(json.dumps(config))

    issue("first")
    stand_in.issue, stand_in.pods = issue, await Pods.open(KubernetesSettings(kubeconfig=str(tmp_path / "kubeconfig")))
    yield stand_in
    await stand_in.pods.aclose()
    await runner.cleanup()


async def test_a_list_is_read_to_its_last_page(cluster):
    pages = {None: ([1, 2], {"continue": "a+/="}), "a+/=": ([], {"continue": "b"}), "b": ([3], {})}

    def answer(request):
        assert request.query["labelSelector"] == "x=y" and int(request.query["limit"])
        items, metadata = pages[request.query.get("continue")]
        return web.json_response({"items": items, "metadata": metadata})

    cluster.answer = answer
    assert [pod async for pod in cluster.pods.labelled("x=y")] == [1, 2, 3]


async def test_a_busy_server_is_asked_again_when_it_says_and_not_before(cluster):
    def busy(seconds):
        return web.Response(status=429, text="Too many requests", headers={"Retry-After": seconds})

    answers = [busy("1"), web.json_response({}, status=201), busy("3600")]
    cluster.answer = lambda _: answers.pop(0)
    await cluster.pods.create({})
    assert cluster.seen[1] - cluster.seen[0] >= 0.99
    with pytest.raises(Unreachable, match="429 Too many requests"):
        await cluster.pods.find("pod")


async def test_a_rotated_token_and_certificate_are_taken_at_the_first_refusal(cluster):
    def answer(request):
        shown = request.headers["Authorization"], request.get_extra_info("peercert")["subject"][0][0][1]
        if shown != ("Bearer second", "second"):
            return web.json_response(UNAUTHORIZED, status=401)
        return web.json_response({"gitVersion": "v1.34.3-eks-1"})

    cluster.answer = answer
    with pytest.raises(Refused, match="renew the daemon's credentials"):
        await cluster.pods.find("pod")
    cluster.issue("second")
    assert await cluster.pods.version() == "1.34.3-eks-1"


async def test_a_key_within_the_kubeconfig_is_left_in_no_other_file(cluster, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    config = json.loads((tmp_path / "kubeconfig").read_text())
    for part in (config["clusters"][0]["cluster"], config["users"][0]["user"]):
        for name in {"certificate-authority", "client-certificate", "client-key"} & set(part):
            part[f"{name}-data"] = base64.b64encode((tmp_path / part.pop(name)).read_bytes()).decode()
    (path := tmp_path / "saved:on windows").write_text(f"\ufeff{json.dumps(config)}\r\n")
    cluster.answer = lambda request: web.json_response({"gitVersion": request.headers["Authorization"]})
    async with aclosing(await Pods.open(KubernetesSettings(kubeconfig=str(path)))) as pods:
        assert await pods.version() == "Bearer first"
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(("user", "cause"), [("user: , token: hush", "key user"), ("user: {token: hush", "not YAML")])
async def test_a_bad_kubeconfig_is_refused_with_the_cause_and_without_its_token(tmp_path, user, cause):
    (tmp_path / "kubeconfig").write_text(
        "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: u}}]\n"
        f"clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1'}}}}]\nusers: [{{name: u, {user}}}]\n"
    )
    with pytest.raises(SandboxUnavailable, match=cause) as caught:
        await Pods.open(KubernetesSettings(kubeconfig=str(tmp_path / "kubeconfig")))
    assert "hush" not in str(caught.value)


async def test_a_login_that_never_ends_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_LOAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "load_kube_config_from_dict", lambda *_: anyio.sleep_forever())
    (tmp_path / "kubeconfig").write_text("{}")
    with pytest.raises(SandboxUnavailable, match="its plugin gave no answer"):
        await Pods.open(KubernetesSettings(kubeconfig=str(tmp_path / "kubeconfig")))


@pytest.mark.parametrize("first_answer", [201, 504])
async def test_starts_that_overlap_share_one_witness_also_while_it_is_being_made(cluster, first_answer):
    witnesses, made, deleted = Witnesses("0" * 12), [], []

    def answer(request):
        if request.method == "DELETE":
            deleted.append(request.path)
        elif made:  # after a timeout, it may be there all the same
            return web.json_response({"message": "it exists", "reason": "AlreadyExists"}, status=409)
        else:
            made.append(request.path)
            return web.json_response({"message": "timeout"}, status=first_answer)
        return web.json_response({})

    async def start():
        with suppress(Unreachable):
            async with witnesses.borrow(cluster.pods, cluster.pods.settings, "image") as witness:
                lent.append(witness.pod)

    cluster.answer, lent = answer, []
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(start)
    assert len(lent) == (3 if first_answer == 201 else 2)
    assert [path.rpartition("/")[2] for path in deleted] == list(set(lent))


def test_a_pod_has_valid_names_and_nothing_that_the_kubelet_would_expand():
    spec = SandboxSpec("f" * 16 + "-files", "token", 1, 1, Limits(64, 1, 8))
    pod = manifests.sandbox_pod(KubernetesSettings(), "0" * 12, spec, "image")
    for name in (pod["metadata"]["name"], *pod["metadata"]["labels"].values()):
        assert re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name), name
    assert not re.search(r"\$[$(]", json.dumps(pod))
