"""Captured launches on disk. docs/recordings.md describes the format."""
