"""Tables, images, samples and records into shards."""
