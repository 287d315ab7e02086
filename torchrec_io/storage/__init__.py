"""Byte ranges from a disk or an object store."""
