"""What of a surface is promised, and which breaks of it are allowed. See docs/versions.md."""

import re

from pydantic.alias_generators import to_camel

from support.manual import ROOT, pages


def words_of_the_manual(root=ROOT):
    texts = [path.read_text("utf-8") for path in (*pages(root), *root.glob("examples/*.py"))]
    return set(re.findall(r"\w+", "\n".join(texts)))


def shown(surface, words):
    """The subjects that the manual names, with what a caller of those cannot do without."""

    def is_named(subject):
        name = _name_of(subject)
        return name in words or to_camel(name) in words or name.startswith(("__", "*"))

    kept = {}
    for subject, aspects in sorted(surface.items()):
        parent = subject.rpartition(" ")[0]
        is_needed = aspects.get("required") or aspects.get("implemented")
        # The manual shows the members of a class that is only returned, such as that of `client.files`, not its name.
        is_member = " " not in parent and not _name_of(subject).startswith("__")
        if (parent in kept and (is_needed or is_named(subject))) or (is_member and is_named(subject)):
            kept[subject] = aspects
    return kept


def unexplained(found, changelog):
    """The breaks whose subject no upgrade step of the next release names, in backquotes."""
    unreleased = changelog.partition("\n## Unreleased\n")[2].partition("\n## ")[0]
    steps = unreleased.partition("\n### Upgrading\n")[2].partition("\n### ")[0]
    named = {word for code in re.findall(r"`([^`]+)`", steps) for word in re.findall(r"[\w-]+", code)}
    return [each for each in found if _name_of(each.partition(": ")[0]) not in named]


def _name_of(subject):
    return subject.split()[-1].rpartition(".")[2]
