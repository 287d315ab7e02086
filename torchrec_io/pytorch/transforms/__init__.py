"""The user's transforms: what is fused, and how the rest is run and seeded."""
