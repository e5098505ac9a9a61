"""Pinfold runs coding agents in one sandbox per session."""

from pinfold.contract import VERSION as __version__

TYPE_CHECKING = False  # even `typing` would slow `pinfold --help`
if TYPE_CHECKING:
    from pinfold.client.client import Client
    from pinfold.client.jobs.running import Job, run_job
    from pinfold.client.private import embedded
    from pinfold.client.protocol import AgentRuntime
    from pinfold.client.sandbox import SandboxHandle
    from pinfold.client.started import ProcessHandle
    from pinfold.client.sync import SyncClient, SyncProcessHandle, SyncSandboxHandle
    from pinfold.contract.dicts import (
        BudgetDict,
        ClientToolDict,
        McpServerDict,
        MockStepDict,
        ModelApiDict,
        MountDict,
        OptionsDict,
        PolicyDict,
        PoolDict,
        RuleDict,
        SandboxDict,
        WorkspaceDict,
    )
    from pinfold.contract.errors import (
        Conflict,
        DaemonUnavailable,
        InternalError,
        InvalidParams,
        InvalidRequest,
        MethodNotFound,
        NotFound,
        OutsideWorkspace,
        Overloaded,
        PinfoldError,
        ProviderUnavailable,
        SandboxUnavailable,
        SessionEnded,
        SessionNotFound,
        TooLarge,
        Unsupported,
    )
    from pinfold.contract.events import Event, SessionEvent
    from pinfold.contract.job_results import JobResult
    from pinfold.contract.sessions import Session
    from pinfold.contract.usage import Usage
else:
    del TYPE_CHECKING

    def __getattr__(name):
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'pinfold' has no attribute {name!r}")
        home = _HOMES.get(name, "contract.dicts" if name.endswith("Dict") else "contract.errors")
        return getattr(import_module(f"pinfold.{home}"), name)

    def __dir__():
        return __all__


_HOMES = {
    "AgentRuntime": "client.protocol",
    "Client": "client.client",
    "Event": "contract.events",
    "Job": "client.jobs.running",
    "JobResult": "contract.job_results",
    "ProcessHandle": "client.started",
    "SandboxHandle": "client.sandbox",
    "Session": "contract.sessions",
    "SessionEvent": "contract.events",
    "SyncClient": "client.sync",
    "SyncProcessHandle": "client.sync",
    "SyncSandboxHandle": "client.sync",
    "Usage": "contract.usage",
    "embedded": "client.private",
    "run_job": "client.jobs.running",
}

__all__ = [
    "AgentRuntime",
    "BudgetDict",
    "Client",
    "ClientToolDict",
    "Conflict",
    "DaemonUnavailable",
    "Event",
    "InternalError",
    "InvalidParams",
    "InvalidRequest",
    "Job",
    "JobResult",
    "McpServerDict",
    "MethodNotFound",
    "MockStepDict",
    "ModelApiDict",
    "MountDict",
    "NotFound",
    "OptionsDict",
    "OutsideWorkspace",
    "Overloaded",
    "PinfoldError",
    "PolicyDict",
    "PoolDict",
    "ProcessHandle",
    "ProviderUnavailable",
    "RuleDict",
    "SandboxDict",
    "SandboxHandle",
    "SandboxUnavailable",
    "Session",
    "SessionEnded",
    "SessionEvent",
    "SessionNotFound",
    "SyncClient",
    "SyncProcessHandle",
    "SyncSandboxHandle",
    "TooLarge",
    "Unsupported",
    "Usage",
    "WorkspaceDict",
    "__version__",
    "embedded",
    "run_job",
]
