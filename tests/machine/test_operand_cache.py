"""What is kept of one matrix instruction never stands in for another whose inputs differ, if only in one bit."""

import numpy as np
import pytest

from emu.isa.instruction_sets import load_code
from tests.support.wave import Bench

# Each with the registers that it reads. Two that follow one another read the same bits in other ways.
INSTRUCTIONS = {
    "gfx942": (
        [f"v_mfma_f32_32x32x8_{kind} v[32:47], v[0:1], v[2:3], v[4:19]" for kind in ("f16", "bf16")],
        20,
    ),
    "gfx950": (
        [
            f"v_mfma_scale_f32_16x16x128_f8f6f4 v[32:35], v[0:3], v[4:7], v[8:11], v12, v13 {bytes_} cbsz:4 blgp:4"
            for bytes_ in ("op_sel:[0,0,0]", "op_sel:[1,1,0]")
        ],
        14,
    ),
    "gfx1250": ([f"v_wmma_f32_16x16x32_{kind} v[32:39], v[0:7], v[8:15], v[16:23]" for kind in ("f16", "bf16")], 24),
}


@pytest.mark.parametrize("target", INSTRUCTIONS)
def test_repeated_and_nearly_repeated_inputs(target):
    (texts, registers), generator = INSTRUCTIONS[target], np.random.default_rng(0)
    native, stepper = Bench("native", target=target), Bench("stepper", target=target)
    instructions = [load_code(text, native.target).decode(0) for text in texts]
    inputs = generator.integers(0, 1 << 32, (registers, native.size), np.uint32) & 0x87FF87FF | 0x38003800
    if target == "gfx950":
        inputs[12:] = inputs[12:] & 0x03030303 | 0x7C7C7C7C
    results = set()
    for register in range(registers):
        near = inputs.copy()
        near[register, generator.integers(2, native.size // 2)] ^= 1 << (24 if register % 2 else 9)
        for words, instruction in [(inputs, instructions[0])] * 3 + [
            (near, instructions[0]),
            (inputs, instructions[1]),
        ]:
            for bench in (native, stepper):
                bench.v[:registers], bench.v[32:48] = words, 0
                bench.execute(instruction)
            np.testing.assert_array_equal(native.v[32:48], stepper.v[32:48])
            results.add(stepper.v[32:48].tobytes())
    assert not native.declined and len(results) > registers // 2
