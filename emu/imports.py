"""Imports large libraries sooner than Python does by itself."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """An import makes many objects and hardly any garbage, so the collector would search them again and again."""
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        if not gc.get_freeze_count():
            # This moves them to the oldest generation without a search.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
