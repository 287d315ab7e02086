"""The writer, and publishing its shards."""
