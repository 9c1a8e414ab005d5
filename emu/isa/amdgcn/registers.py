"""Where a wave keeps AMD's scalar registers, and the state that the hardware holds elsewhere."""

from emu.isa.interface import Wave
from emu.native.lanes import Lanes

# Scalar registers are numbered as the hardware encodes them. Our own state follows from 128.
SGPR_COUNT = 106
VCC = 106
TTMP0 = 108
M0 = 124
EXEC = 126
SCC = 128
MODE = 129
ZERO = 130  # two words that are never written
CLOCK = 134
COPY_COUNTERS, TENSOR_COUNTERS = 136, 141  # five for each queue
OWN_BARRIERS = 146  # where those of the wave's workgroup start among the cluster's words
JOINED_BARRIER = 147
COMPLETIONS_SEEN = 148  # of the named, the workgroup and the cluster barrier
SLEEPS_SEEN = 151
CLUSTER_STATUS = 152  # the hardware's IB_STS2
SCALAR_WORDS = 154

# What `src_shared_base` and its like read as.
LDS_APERTURE = 1 << 48
SCRATCH_APERTURE = 2 << 48
LANE_SCRATCH_APERTURE = 1 << 58  # on gfx1250, where bits 52 to 56 of a flat address name the lane


def active_lanes(wave: Wave) -> Lanes:
    return wave.flags(EXEC)
