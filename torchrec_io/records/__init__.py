"""Many files as one numbered list of records, with their index files."""
