import os
import signal
import subprocess
import sys
from urllib.request import urlopen

import pytest

from support.manual import ROOT
from support.rpc import eventually


@pytest.mark.long
def test_the_demo_shows_agents_at_work_with_no_key_and_cleans_up(tmp_path_factory):
    home = tmp_path_factory.mktemp("demo")
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home)}
    command = [sys.executable, ROOT / "examples/demo_ui.py"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as demo:
        try:
            address = next(line for line in demo.stdout if line.startswith("http")).strip()

            def shows_it_all():
                with urlopen(address) as response:
                    page = response.read().decode()
                return all(words in page for words in ("Needs approval</", "Your turn</", '">Fixed</span>'))

            eventually(shows_it_all, pause=0.5)
        finally:
            demo.send_signal(signal.SIGTERM)
    assert (demo.returncode, list(home.glob("demo-*"))) == (0, [])
