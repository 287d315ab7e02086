"""Encoded images to pixels, with crops and resizes done while decoding."""
