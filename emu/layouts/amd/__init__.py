"""Where AMD's matrix instructions keep their operands, and how LDS banks serve lanes."""
