"""Pure functions from seed, epoch and position to a record. No torch and no I/O.

All of this is a stored format: a seed keeps its order in every release. tests/fixtures holds the golden vectors.
"""
