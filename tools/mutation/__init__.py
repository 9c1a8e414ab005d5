"""Shows that the checks find deleted barriers and waits."""
