"""For those who work on the emulator. Not installed."""
