"""prepare.py HOME: fills a scratch home folder with toolchains, and with projects whose checks fail."""

import subprocess
import sys
from pathlib import Path

from projects.catalogue import PROJECTS, install_toolchains
from support.repos import make_repo


def prepare(project, home):
    folder, shell = project.folder(home), project.shell(home)
    project.install(folder, shell)
    project.ignore_build_output(home)
    path, right, wrong = project.bug
    text = (folder / path).read_text()
    if text.count(right) != 1 or wrong in text:
        raise SystemExit(f"{project.name}: the bug does not fit {path}")
    (folder / path).write_text(text.replace(right, wrong))
    # This leaves build output of the bug, which a check of the patch must not use.
    offline = ["bwrap", "--unshare-net", "--dev-bind", "/", "/", "sh", "-c", project.check]
    shell["MAVEN_OPTS"] = f"-Duser.home={home}"  # Java goes by the account's home, whatever HOME says
    if subprocess.run(offline, cwd=folder, env=shell, capture_output=True).returncode == 0:
        raise SystemExit(f"{project.name}: its check does not notice the bug")
    make_repo(folder, {})
    print(f"prepared {project.name}", flush=True)


if __name__ == "__main__":
    home = Path(sys.argv[1])
    install_toolchains(home)
    for project in PROJECTS:
        prepare(project, home)
