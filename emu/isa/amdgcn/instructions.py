"""Importing this defines every instruction."""

# ruff: noqa: F401
from emu.isa.amdgcn import spellings
from emu.isa.amdgcn.alu import (
    bfloat,
    conversions,
    cross_lane,
    division,
    dot_products,
    dual_issue,
    mfma,
    scalar_float,
    scalar_integer,
    scaled_conversions,
    sparse_matrix,
    transcendentals,
    vector_compare,
    vector_float,
    vector_integer,
    wmma,
)
from emu.isa.amdgcn.control import flow, synchronisation
from emu.isa.amdgcn.memory import async_copies, lds, scalar_memory, vector_memory
