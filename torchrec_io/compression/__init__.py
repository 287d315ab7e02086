"""Deflate and snappy, with seek points for random access."""
