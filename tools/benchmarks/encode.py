"""`encode` to FP8, nearest-even, beside ml_dtypes' cast of the same array. Run it with `make benchmark`."""

import timeit
from functools import partial

import ml_dtypes
import numpy as np

from emu.cli.tables import show_rows
from emu.fp_formats import FORMATS, encode


def compare(name: str, source: type, count: int) -> dict[str, str]:
    values = (8 * np.random.default_rng(0).standard_normal(count)).astype(source)
    ours, theirs = partial(encode, values, name), partial(values.astype, FORMATS[name].dtype)
    if not np.array_equal(ours(), theirs().view(np.uint8)):
        raise AssertionError(f"the codes of {name} differ from those of ml_dtypes")
    our_time, their_time = (min(timeit.repeat(call, number=1, repeat=15)) for call in (ours, theirs))
    return {
        "from": values.dtype.name,
        "to": name,
        "values": str(count),
        "encode": f"{1e9 * our_time / count:.2f} ns",
        "ml_dtypes": f"{1e9 * their_time / count:.2f} ns",
        "speed-up": f"{their_time / our_time:.2f}x",
    }


if __name__ == "__main__":
    cases = [(name, np.float32, 1 << 22) for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")]
    cases += [("e4m3fn", source, 1 << 22) for source in (np.float64, np.float16, ml_dtypes.bfloat16)]
    cases += [("e4m3fn", np.float32, count) for count in (1 << 14, 1 << 8)]
    show_rows([compare(*case) for case in cases], as_json=False)
