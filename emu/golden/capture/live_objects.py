"""Finds objects that nothing at hand refers to."""

import gc
from typing import Any


def live_objects(kind: type) -> list[Any]:
    # Servers freeze their weights and kernels, and the collector does not list what is frozen.
    was_frozen = gc.get_freeze_count()
    if was_frozen:
        gc.collect()  # so that no garbage is frozen below
        gc.unfreeze()
    # `isinstance` would run the code of proxies.
    found = [item for item in gc.get_objects() if issubclass(type(item), kind)]
    if was_frozen:
        gc.freeze()
    return found
