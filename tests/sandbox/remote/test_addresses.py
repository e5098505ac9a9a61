"""What a wrong DOCKER_HOST, certificate or login is told."""

import shutil

import pytest

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.docker.engine import Engine


def refusal(env, **changes):
    with pytest.raises(SandboxUnavailable) as caught:
        Engine({**env, **changes}).dial()
    assert str(caught.value).isprintable()
    return str(caught.value)


@pytest.fixture
def certificates(tls, tmp_path):
    return shutil.copytree(tls.client, tmp_path / ".docker")


async def test_an_engine_signed_by_another_authority_is_refused_for_calls_and_streams(tls, certificates):
    shutil.copy(tls.stranger / "ca.pem", certificates)
    env = {**tls.env, "DOCKER_CERT_PATH": str(certificates)}
    assert "is not trusted" in refusal(env)
    with pytest.raises(SandboxUnavailable, match="is not trusted"):
        await Engine(env).open_stream(None)


def test_a_certificate_for_another_name_is_refused(tls):
    assert "mismatch" in refusal(tls.env, DOCKER_HOST=f"tcp://localhost:{tls.port}")


def test_our_own_certificate_may_be_refused(tls, certificates):
    for name in ("cert.pem", "key.pem"):
        shutil.copy(tls.stranger / name, certificates)
    assert f"accepts {certificates}/cert.pem" in refusal(tls.env, DOCKER_CERT_PATH=str(certificates))


@pytest.mark.parametrize("name", ["ca.pem", "cert.pem", "key.pem"])
def test_a_missing_file_is_named(tls, certificates, name):
    (certificates / name).unlink()
    assert f"cannot load {certificates}/" in refusal(tls.env, DOCKER_CERT_PATH=str(certificates))


def test_certificates_are_found_at_home_also_as_windows_saves_them(tls, certificates):
    for path in certificates.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    with Engine({**tls.env, "DOCKER_CERT_PATH": "", "HOME": str(certificates.parent)}).dial() as connection:
        assert connection.getpeercert()["subject"] == ((("commonName", "server"),),)


def test_tls_that_was_not_asked_for_is_suggested(tls):
    assert "set DOCKER_TLS_VERIFY=1" in refusal(tls.env, DOCKER_TLS_VERIFY="")


def test_plain_tcp_is_for_loopback_only(monkeypatch):
    monkeypatch.delattr("socket.create_connection")
    assert "unencrypted" in refusal({"DOCKER_HOST": "tcp://engine.invalid:2375"})


def test_a_refused_login_is_told_in_the_words_of_ssh(ssh):
    said = refusal(ssh.env, DOCKER_HOST=f"ssh://pinfold-nobody@127.0.0.1:{ssh.port}")
    assert "Permission denied" in said and f"`ssh -l pinfold-nobody -p {ssh.port} 127.0.0.1 'docker version'`" in said


def test_a_socket_path_stays_text_on_the_other_host(ssh, tmp_path):
    path = f"{tmp_path}/a b;echo"
    assert path in refusal(ssh.env, DOCKER_HOST=ssh.env["DOCKER_HOST"] + path)


def test_a_missing_ssh_is_named(tmp_path):
    assert "install OpenSSH" in refusal({"DOCKER_HOST": "ssh://127.0.0.1", "PATH": str(tmp_path)})


@pytest.mark.parametrize(
    "address",
    ["engine", "ssh://", "ssh://-v", "ssh://-v@a", "ssh://a b", "ssh://$a", "ssh://a\nb", "ssh://a:b", "ssh://[",
     "ssh://me:secret@a", "ssh://a/%00", "tcp://127.0.0.1:99999", "tcp://me@127.0.0.1", "http://127.0.0.1"],
)  # fmt: skip
def test_a_malformed_address_is_refused_with_the_right_forms(address, tmp_path):
    said = refusal({"DOCKER_HOST": address, "PATH": str(tmp_path)})
    assert "write it as unix://" in said and "secret" not in said
