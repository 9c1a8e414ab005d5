import json

import numpy as np
import pytest

from emu.isa.common.exp2 import exp2
from tests.support.reference import reference_file
from tests.support.wave import Bench

EXACT = {
    "exp": (np.exp2, lambda x: x * 30),
    "log": (np.log2, lambda x: np.exp(x * np.abs(x) ** 3).clip(1e-4, 6e4)),
    "rcp": (np.reciprocal, lambda x: x),
    "rsq": (lambda x: x**-0.5, np.abs),
    "sqrt": (np.sqrt, np.abs),
    "sin": (lambda x: np.sin(2 * np.pi * x), lambda x: x),
    "cos": (lambda x: np.cos(2 * np.pi * x), lambda x: x),
}


def run(executor, name, values):
    wave, results = Bench(executor), []
    for start in range(0, len(values), 64):
        wave.put(2, values[start : start + 64])
        wave.run(f"{name} v0, v2")
        results.append(wave.get(0, values.dtype))
    return np.concatenate(results)[: len(values)]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", EXACT)
def test_within_one_ulp_of_double_precision(executor, name, dtype):
    function, spread = EXACT[name]
    normal = np.random.default_rng(0).standard_normal(2048)
    values = spread(normal / (10 if name == "exp" and dtype == np.float16 else 1)).astype(dtype)
    expected = function(values.astype(np.float64))
    result = run(executor, f"v_{name}_f{8 * values.itemsize}", values)
    assert (np.abs(result - expected) <= np.spacing(np.abs(expected).astype(dtype))).all()


def captures():
    return json.loads(reference_file("hardware_captures/rdna_transcendentals.json").read_text())


@pytest.mark.parametrize(("name", "ulps"), [("exp", 0), ("log", 1), ("rcp", 1), ("rsq", 1), ("sin", 7), ("cos", 7)])
def test_within_the_stated_bound_of_captures(executor, name, ulps):
    inputs, outputs = np.array([[int(word, 16) for word in pair] for pair in captures()["pairs"][f"v_{name}_f32"]]).T
    result = run(executor, f"v_{name}_f32", inputs.astype(np.uint32).view(np.float32)).view(np.uint32)
    assert np.abs(result - outputs).max() <= ulps


def test_exp_reproduces_the_exhaustive_captures():
    for capture in (item for item in captures()["digests"] if item["instruction"] == "v_exp_f32"):
        digest = 14695981039346656037
        for indices in np.split(np.arange(capture["count"]), 256):
            with np.errstate(all="ignore"):
                results = exp2((indices * capture["input_step"]).astype(np.float32))
            for word in results.view(np.uint32).tolist():
                digest = (digest ^ word) * 1099511628211 & 0xFFFFFFFFFFFFFFFF
        assert f"{digest:016x}" == capture["digest"]
