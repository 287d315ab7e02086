"""The two datasets, and those that are made from them: mixes, steps, packed rows and TFDS splits."""
