"""What `inspect` and `show` find out about records."""
