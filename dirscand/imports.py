"""Load optional libraries, and keep needless ones from being loaded."""

import importlib
import sys
from types import ModuleType

from dirscand.errors import ConfigError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"this needs the '{extra}' extra: {error}",
            f"in dirscand's source folder, run: pip install '.[{extra}]'",
        ) from error


def keep_pandas_out() -> None:
    """pyarrow and sqlite-utils load pandas and numpy if they are installed, which takes half a second.

    Only for a process that is ours alone.
    """
    sys.modules.update(pandas=None, numpy=None)  # type: ignore[call-overload]


def let_pandas_in() -> None:
    """For plug-ins and Dask, which may need it."""
    for name in [name for name in ("pandas", "numpy") if sys.modules.get(name, sys) is None]:
        del sys.modules[name]
