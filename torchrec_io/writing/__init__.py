"""Writers, sharding and converters."""
