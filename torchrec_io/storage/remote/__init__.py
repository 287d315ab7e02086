"""Objects behind URLs: clients, retries and the disk cache."""
