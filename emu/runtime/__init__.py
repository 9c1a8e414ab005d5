"""The Triton driver, the torch device and `emu.device`. Every use of their private APIs is in this folder."""
