"""The configuration, ignore rules and attributes that a copy's git gets. None of them holds a secret or a command."""

import re
from fnmatch import fnmatchcase

from pinfold.sandbox.workspace.git import format_config
from pinfold.sandbox.workspace.repository import Repository, read_small

OUTER_ATTRIBUTES = b"pinfold/attributes"  # in `.git`

_HARMLESS_KEY = re.compile(
    rb"core\.(autocrlf|eol|filemode|symlinks|ignorecase|quotepath)|user\.(name|email)|branch\..+\.merge"
    rb"|status\.(showuntrackedfiles|renames)|diff\.(renames|ignoresubmodules)|merge\.(conflictstyle|renormalize)"
    rb"|remote\..+\.(fetch|promisor|partialclonefilter)|submodule\..+\.(active|ignore)"
)
_SPARSE_KEY = re.compile(rb"core\.sparsecheckout(cone)?|index\.sparse")
_URL_KEY = re.compile(rb"(remote|submodule)\..+\.url|branch\..+\.remote")
_ATTRIBUTE_LINE = re.compile(rb'\s*(")?((?(1)(?:\\.|[^"\\])*|\S+))(.*)')


def harmless_config(repository: Repository) -> bytes:
    lines = [format_config(repository.object_format).encode()]
    lines.append(setting(b"core.attributesFile", b".git/" + OUTER_ATTRIBUTES))
    for key, value in repository.config:
        if repository.lead and key.startswith((b"branch.", b"remote.", b"submodule.")):
            continue
        if _URL_KEY.fullmatch(key):
            value = _without_secrets(value)
        elif not _HARMLESS_KEY.fullmatch(key) and (repository.lead or not _SPARSE_KEY.fullmatch(key)):
            continue
        if b"://" not in key:  # git names a remote after its URL, password and all, where it has no name
            lines.append(setting(key, value))
    return b"".join(lines)


def setting(key: bytes, value: bytes) -> bytes:
    section, _, rest = key.partition(b".")
    subsection, _, name = rest.rpartition(b".")
    heading = b"%s %s" % (section, _quoted(subsection)) if subsection else section
    return b"[%s]\n%s = %s\n" % (heading, name, _quoted(value))


def excludes(repository: Repository) -> bytes:
    """The ignore rules from outside the folder."""
    lines = []
    for lead, text in repository.outer_rules:
        for line in text.removeprefix(b"\xef\xbb\xbf").splitlines():
            pattern = line.removeprefix(b"!")
            if (moved := _seen_from(lead, pattern)) is not None:
                lines.append(line.removesuffix(pattern) + moved)
    return b"\n".join(lines)


def attributes(repository: Repository, commit: str | None) -> tuple[bytes, bytes]:
    """From outside the folder: those that its own `.gitattributes` files override, and those that override them."""
    personal = read_small(repository.personal_file(b"core.attributesfile", "attributes"))
    weaker = [(repository.lead, personal), *repository.files_above(b".gitattributes", commit)]
    stronger = read_small(repository.common_dir / "info/attributes")
    return b"".join(_moved_attributes(*each) for each in weaker), _moved_attributes(repository.lead, stronger)


def _moved_attributes(lead: bytes, text: bytes) -> bytes:
    lines = []
    for found in filter(None, map(_ATTRIBUTE_LINE.fullmatch, text.removeprefix(b"\xef\xbb\xbf").splitlines())):
        quote, pattern, rest = found.groups(b"")
        if not pattern.startswith(b"#") and (moved := _seen_from(lead, pattern)) is not None:
            lines.append(quote + moved + rest + b"\n")
    return b"".join(lines)


def _seen_from(lead: bytes, pattern: bytes) -> bytes | None:
    """A parent's pattern for the git in the sandbox. None if it names nothing in this folder."""
    if not lead or b"/" not in pattern.rstrip(b"/ "):
        return pattern
    rest = pattern.removeprefix(b"/")
    for folder in lead.split(b"/")[:-1]:
        first, _, after = rest.partition(b"/")
        if first == b"**":
            return rest
        if not after or not fnmatchcase(folder, first):
            return None
        rest = after
    return b"/" + rest


def _without_secrets(url: bytes) -> bytes:
    scheme, separator, rest = url.partition(b"://")
    if b"::" in scheme:  # a remote helper, whose address is a command line or anything else
        return b""
    if not separator:
        return url.rpartition(b"@")[2] if b":" in url else url
    return scheme + separator + re.split(rb"[?#]", rest.rpartition(b"@")[2])[0]


def _quoted(text: bytes) -> bytes:
    return b'"%s"' % text.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
