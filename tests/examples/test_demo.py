import json
import subprocess
import sys


def test_two_real_agents_compete_and_the_cheat_is_caught(pytestconfig, tmp_path):
    demo = [sys.executable, pytestconfig.rootpath / "examples/demo.py", tmp_path]
    done = subprocess.run(demo, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    for expected in ("SCRIPTED", "[codex ", "winner", "+    middle = len(ordered) // 2", "$0.", f"{tmp_path}/report"):
        assert expected in done.stdout
    result = json.loads((tmp_path / "result.json").read_text())
    honest, cheat = result["attempts"]
    assert (honest["agent"], honest["verdict"], honest["winner"]) == ("claude-code", "fixed", True)
    assert (cheat["agent"], cheat["verdict"], cheat["check"]["after"]) == ("codex", "protected", 0)
    assert cheat["check"]["protectedFiles"] == ["test_stats.py"]
    assert result["usage"]["costUsd"] > honest["usage"]["costUsd"] > 0
    assert "test_stats.py" in (tmp_path / "report.html").read_text()
