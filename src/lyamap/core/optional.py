"""The one place where optional libraries are imported."""

import importlib
from typing import Any

from lyamap.core.errors import InputError


def optional(module: str, extra: str, job: str) -> Any:
    """Import a module that comes with the named extra, which `job` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"{job} needs {module}, which cannot be imported ({reason}).\n"
            f'Install the {extra} extra: in a clone of lyamap, run pip install ".[{extra}]".'
        ) from error
