"""The general agent runtime. Importing it imports no vendor's SDK and needs no daemon.

Each subpackage lists its public names in `__all__`. They are public from here, and only from here.
"""

import types as _types
import typing as _typing

from pinfold.contract.usage import Usage as Usage
from pinfold.runtime.agents import *
from pinfold.runtime.budget import *
from pinfold.runtime.context import *
from pinfold.runtime.conversations import *
from pinfold.runtime.errors import *
from pinfold.runtime.events import *
from pinfold.runtime.exporters import *
from pinfold.runtime.images import *
from pinfold.runtime.llm import *
from pinfold.runtime.loop import *
from pinfold.runtime.models import *
from pinfold.runtime.run import *
from pinfold.runtime.sandboxed import *
from pinfold.runtime.teams import *
from pinfold.runtime.tools import *
from pinfold.runtime.workflows import *

if not _typing.TYPE_CHECKING:  # a type checker follows the imports above, and cannot read a computed list
    __all__ = sorted(
        name for name, value in globals().items() if name[0] != "_" and not isinstance(value, _types.ModuleType)
    )
