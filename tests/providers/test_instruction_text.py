"""The guest's small readers of Markdown, held to a real YAML parser where they stand in for one."""

import pytest
import yaml

from pinfold.sandbox.guest.instructions.text import front_matter, globs, imports, scalar


@pytest.mark.parametrize(
    "value", ["plain words", "'it''s so'", '"say \\"so\\": now"', ">-\n  two\n  lines", "|\n  a: b\n  c", "goes\n  on"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_description_reads_as_in_yaml(value, newline):
    header = f"name: a\ndescription: {value}\nhooks:\n  description: inner\n"
    fields, body = front_matter(f"---\n{header}---\nBody".replace("\n", newline))
    assert (scalar(fields["description"]), body) == (" ".join(yaml.safe_load(header)["description"].split()), "Body")


@pytest.mark.parametrize(
    "value",
    [
        '\n  - "src/*.{c,h}" # sources\n  # a remark\n  - ./my docs/**',
        "\n- src/*.{c,h}\n- 'my docs/**'",
        ' ["src/*.{c,h}",\n  "my docs/**"]',
        " src/*.{c,h}, my docs/**",
    ],
)
def test_paths_in_each_form(value):
    fields, _ = front_matter(f"---\npaths:{value}\n---\n")
    assert sorted(globs(fields["paths"])) == ["my docs/**", "src/*.c", "src/*.h"]


def test_braces_cannot_multiply_without_end():
    assert len(globs("{a,b}" * 150)) == 200


def test_imports_are_found_outside_code_alone():
    text = "See @a.md, (@b/c.md#top) and @my\\ notes.md.\nme@host `@quoted`\n````\n```\n@fenced\n````\n@d @a.md"
    assert imports(text) == ["a.md", "b/c.md", "my notes.md", "d"]
