"""A dataset's records as NumPy arrays and as Arrow."""
