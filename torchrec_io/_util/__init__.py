"""Plumbing that knows nothing of records: arrays, threads, progress and settings."""
