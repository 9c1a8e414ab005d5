"""One module per family of instructions. Importing a module defines its instructions."""

from emu.isa.instructions import (  # noqa: F401
    control,
    conversions,
    cross_lane,
    division,
    lds,
    matrix,
    scalar_alu,
    scalar_memory,
    scaled_conversions,
    transcendentals,
    vector_compare,
    vector_float,
    vector_integer,
    vector_memory,
)
