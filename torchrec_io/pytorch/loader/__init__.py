"""Streams and the loader that takes them through the engine: epochs, workers, devices and statistics."""
