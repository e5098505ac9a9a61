import subprocess
import sys


def test_the_demo_shows_events_a_patch_and_a_cost_labelled_as_scripted(pytestconfig):
    demo = [sys.executable, pytestconfig.rootpath / "examples/demo.py"]
    done = subprocess.run(demo, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    for expected in ("SCRIPTED", "python3 -m unittest", "+    middle = len(ordered) // 2", "$0.", "\nOK\n"):
        assert expected in done.stdout
