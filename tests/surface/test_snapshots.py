import json

import pytest

from support.surface import SNAPSHOTS, SURFACES, promised, record
from support.surface_printed import FIELDS, assert_printed
from support.surface_promise import shown
from support.surface_rules import breaks


@pytest.mark.parametrize("name", SURFACES)
def test_what_the_manual_shows_still_works_and_is_recorded(name):
    recorded = json.loads((SNAPSHOTS / f"{name}.json").read_text())
    present = promised(name, SURFACES[name](), recorded)
    broken = breaks(recorded, present)
    cure = "This breaks users. If they gain from it, add the upgrade step to CHANGELOG.md, and run `make surface`."
    assert not broken, "\n".join([cure, *broken])
    added = [subject for subject in present if present[subject] != recorded.get(subject)]
    assert not added, "\n".join(["The manual now promises these; run `make surface`.", *added])


def test_only_what_the_manual_names_is_promised():
    surface = {name: {} for name in ("a.Shown", "a.Shown run", "a.Shown run quiet", "a.Shown hidden", "a.Other")}
    surface |= {"a.Shown run task": {"required": True}, "a.Other __init__": {}, "a.Other turn_id": {}}
    assert set(shown(surface, {"Shown", "run", "turnId"})) == {
        "a.Shown",
        "a.Shown run",
        "a.Shown run task",
        "a.Other turn_id",
    }


def test_a_break_is_recorded_only_with_its_upgrade_step(tmp_path):
    assert record({"one": {"run": {}, "run --old": {}}}, tmp_path) == []
    step = "\n### Upgrading\n\nGive `--new` in place of `--old`.\n"
    for changelog in ("", f"\n## Unreleased\n\n## 0.1.0\n{step}", "\n## Unreleased\n\n### Added\n\n`--old`\n"):
        assert record({"one": {"run": {}}}, tmp_path, changelog) == ["one: run --old: removed or renamed"]
    assert record({"one": {"run": {}}}, tmp_path, f"\n## Unreleased\n{step}") == []
    assert json.loads((tmp_path / "one.json").read_text()) == {"run": {}}


def test_each_command_with_json_has_its_fields_listed_and_the_loss_of_one_fails():
    flags = json.loads((SNAPSHOTS / "command-line.json").read_text())
    commands = {each.removeprefix("pinfold ").removesuffix(" --json") for each in flags if each.endswith(" --json")}
    assert commands == {name.partition(" -")[0] for name in FIELDS}
    assert_printed(["ps", "--json"], 2, '{"error": "", "errorType": ""}')
    for printed in ('{"processes": [{"id": 1}]}', '{"error": null, "errorType": null}'):
        with pytest.raises(AssertionError, match=r"processes\.pid"):
            assert_printed(["ps", "--json"], 0, printed)


def test_recording_takes_additions_and_refuses_a_break_whole(tmp_path):
    def saved():
        return {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}

    grown = {"one": {"a": {}, "a b": {"default": 1}}, "two": {"c": {}}}
    assert record({"one": {"a": {}}, "two": {"c": {}}}, tmp_path) == []
    assert record(grown, tmp_path) == [] and saved() == grown
    broken = {"one": {**grown["one"], "d": {}}, "two": {}}
    assert record(broken, tmp_path) == ["two: c: removed or renamed"] and saved() == grown
    (tmp_path / "two.json").unlink()
    assert record(broken, tmp_path) == [] and saved() == broken
