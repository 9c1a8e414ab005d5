"""How each matrix unit accumulates. docs/matrix.md states the rules in words."""
