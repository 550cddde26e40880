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


class _NoPandas:
    """An import hook. pyarrow's compiled code would take a None in `sys.modules` for the module."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> None:
        if name in ("pandas", "numpy"):
            raise ModuleNotFoundError(f"{name} is kept out", name=name)


def keep_pandas_out() -> None:
    """pyarrow and sqlite-utils load pandas and numpy if they are installed, which takes half a second.

    Only for a process that is ours alone.
    """
    sys.meta_path.insert(0, _NoPandas())


def let_pandas_in() -> None:
    """For plug-ins and Dask, which may need it."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _NoPandas)]
