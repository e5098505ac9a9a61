"""Which ignored files of a project are lent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pinfold.sandbox.host_tools.project import is_lent, is_withheld
from support.host_tools import real_venv
from support.repos import write_files

_LOGIN = "https://me:word@example.invalid/a"


@pytest.mark.parametrize(
    ("path", "files", "expected"),
    [
        ("web/node_modules", {"web/node_modules/a": ""}, True),
        ("any", {"any/pyvenv.cfg": ""}, True),
        ("any", {"any/conda-meta/history": ""}, True),
        ("target", {"target/a": "", "Cargo.toml": ""}, True),
        ("target", {"target/a": "", "pom.xml": ""}, True),
        ("target", {"target/a": "", "dbt_project.yml": ""}, False),
        ("vendor", {"vendor/modules.txt": ""}, True),
        ("build", {"build/config.gypi": ""}, True),
        ("build", {"build/main.js": ""}, False),
        ("dist", {"dist/main.js": ""}, False),
        (".next", {".next/a": ""}, False),
        ("app.egg-info", {"app.egg-info/PKG-INFO": ""}, True),
        (".yarn/cache", {".yarn/cache/a.zip": "", "yarn.lock": ""}, True),
        ("app/cache", {"app/cache/a": "", "yarn.lock": ""}, False),
        ("_speedups.cpython-311-x86_64-linux-gnu.so", "", True),
        ("_version.py", "__version__ = '1.0'", True),
        ("Cargo.lock", "source = 'git+ssh://git@example.invalid/a'", True),
        ("Cargo.lock", f"source = 'git+{_LOGIN}'", False),
        (".env", "", False),
        ("local_settings.py", "version = 1", False),
    ],
)
def test_what_is_lent(tmp_path, path, files, expected):
    write_files(tmp_path, files if isinstance(files, dict) else {path: files})
    folder = os.open((tmp_path / path).parent, os.O_RDONLY)
    try:
        assert is_lent(folder, Path(path).name.encode(), is_folder=isinstance(files, dict)) == expected
    finally:
        os.close(folder)


def test_what_is_withheld_inside():
    withheld = """
        node_modules/.cache node_modules/.vite node_modules/a/.npmrc node_modules/a/.env.local node_modules/a/.git
        node_modules/.package-lock.json node_modules/a/build/config.gypi build/Makefile build/Release/obj.target
        env/pip.conf env/bin/activate.fish env/bin/postactivate env/conda-meta/state env/.condarc env/etc env/keys.txt
        target/surefire-reports target/classes/application.properties target/app-1.0.jar .yarn/sdks
    """.split()  # noqa: SIM905
    lent = """
        node_modules/.bin/jest node_modules/.pnpm/a node_modules/a/dist/index.js build/Release build/Release/a.node
        env/bin/pytest env/pyvenv.cfg env/lib/python3.11/site-packages/a/cache.py env/conda-meta app.egg-info/PKG-INFO
        target/debug/deps/liba.rlib target/classes/a/A.class vendor/modules.txt .yarn/cache/a.zip cache/a.zip
    """.split()  # noqa: SIM905
    assert [path for path in withheld + lent if is_withheld(path.encode())] == withheld


@pytest.mark.parametrize("maker", ["venv", "uv"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + "export API_KEY=word\n",
        lambda text: text + "login --password word\n",
        lambda text: text.replace("export PATH\n", "export PATH\n# old_key=word\n"),
    ],
)
def test_an_activation_script_is_lent_until_it_is_edited(tmp_path, maker, edit):
    if maker == "uv":
        subprocess.run([Path(sys.executable).with_name("uv"), "venv", "-q", tmp_path / "env"], check=True)
    else:
        real_venv(tmp_path / "env")
    assert not is_withheld(b"env/bin/activate", tmp_path)
    script = tmp_path / "env/bin/activate"
    script.write_text(edit(script.read_text()))
    assert is_withheld(b"env/bin/activate", tmp_path)
