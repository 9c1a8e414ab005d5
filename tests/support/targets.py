"""The targets that tests run on: one of each generation."""

CDNA = ("gfx90a", "gfx942", "gfx950")
WAVE32 = ("gfx1100", "gfx1201", "gfx1250")
SIX_TARGETS = CDNA + WAVE32
