"""Samples that are not one record. Each kind is `Records` of its own, so orders, mixes and states work unchanged."""
