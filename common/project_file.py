"""No patch may touch `pinfold.toml`: an agent would choose the check and the sandbox of later jobs."""

from collections.abc import Iterable

from pinfold.contract.files import ChangedFile

PROJECT_FILE = "pinfold.toml"


def is_project_file(path: str) -> bool:
    """At any depth, for a job may start in a subfolder; and in any case, for a file system may ignore that."""
    return PROJECT_FILE in path.casefold().split("/")


def project_files_in(files: Iterable[ChangedFile]) -> list[str]:
    return sorted({path for file in files for path in (file.path, file.old_path) if path and is_project_file(path)})
