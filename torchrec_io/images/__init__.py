"""Encoded images to pixels, with their transforms done while decoding."""
