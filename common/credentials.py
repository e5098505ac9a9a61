"""Tells by its name or its first bytes whether a file looks like credentials."""

import re
from collections.abc import Callable

_HEAD_BYTES = 8192
_LARGEST_KEY = 32 * 1024
_SMALLEST_KEY = 64

_TEMPLATE = re.compile(rb"[._-](example|sample|template|tmpl|tpl|dist|defaults?|schema|pub)(\.|$)", re.I)
_BY_NAME = re.compile(
    rb"\.env([._-].*|rc\.local)?|.+\.env|\.dev\.vars|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.+\.(p12|pfx|jks|keystore|ppk|kdbx)"
    rb"|\.(git-credentials|pgpass|vault-token|s3cfg|boto)|credentials\.tfrc\.json|.+\.tfstate(\.backup)?|master\.key",
    re.I | re.S,
)
# These hold settings, and only sometimes a login. A value that starts with `$` names a variable.
_SETTINGS = re.compile(
    rb"\.(npmrc|yarnrc(\.yml)?|pypirc|envrc|dockercfg|terraformrc|my\.cnf)|[._]netrc|pip\.conf|auth\.json"
    rb"|\.?(credentials|secrets?)(\.(toml|json|ya?ml|ini))?|kubeconfig(\.ya?ml)?|.+\.tfvars",
    re.I | re.S,
)
_SETTINGS_IN_FOLDER = (b".aws/config", b".kube/config", b".docker/config.json", b"gh/hosts.yml")
_LOGIN = re.compile(
    rb"""^[^#;\n]*(token|passw(or)?d|secret|auth|(api|access|private)[_-]?key|key-data)\w*["']?[ \t]*[=:][ \t]*["']?"""
    rb"""(?!true\b|false\b)[^\s$"'{]|\bpassword[ \t]+[^\s=:$]|://[^\s/:@]+:[^\s/@$][^\s/@]*@""",
    re.I | re.M,
)
_KEY = re.compile(
    rb"\A\s*((Bag|Key) Attributes.*?|-----BEGIN (EC PARAMETERS|CERTIFICATE)-----.*?)?"
    rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"
    rb"|\APuTTY-User-Key-File-|\A\0GITCRYPTKEY|\A(#[^\n]*\n)*AGE-SECRET-KEY-1"
    rb'|\A\s*\{.*("private_key"\s*:\s*"-----BEGIN|"(refresh_token|client_?[sS]ecret|SecretAccessKey)"\s*:\s*"[\w./+~-]{20})',
    re.S,
)
# Opening each of these would double the time that a folder without git takes.
_NO_KEYS = frozenset(
    b"py pyi js jsx mjs cjs ts tsx map go rs c h cc cpp hpp java kt scala class cs rb php swift lua sh sql html css "
    b"scss vue svelte md rst png jpg jpeg gif svg webp woff woff2 o a so".split()
)


def has_telling_name(name: bytes) -> bool:
    return bool(_BY_NAME.fullmatch(name)) and not _is_harmless(name)


def has_telling_head(path: bytes, size: int, read: Callable[[int], bytes]) -> bool:
    """`read` gives so many of the file's first bytes. It is called only for a file that may be one."""
    name = path.rpartition(b"/")[2]
    if name.rpartition(b".")[2] in _NO_KEYS:
        return False
    is_settings = bool(_SETTINGS.fullmatch(name)) or path.endswith(_SETTINGS_IN_FOLDER)
    if not is_settings and not _SMALLEST_KEY <= size <= _LARGEST_KEY:
        return False
    head = read(_HEAD_BYTES)
    return bool(_KEY.match(head) or (is_settings and _LOGIN.search(head)))


def has_login(settings: bytes) -> bool:
    return bool(_LOGIN.search(settings))


def _is_harmless(name: bytes) -> bool:
    return bool(_TEMPLATE.search(b"." + name)) or name.rpartition(b".")[2] in _NO_KEYS - {b"sh"}
