"""Where elements live."""
