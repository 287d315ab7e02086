"""Where each record of a shard is: finding, building and storing indexes."""
