"""Scalar, vector and matrix arithmetic. `vector.py` has what surrounds each vector instruction's body."""
