"""TensorFlow Datasets folders: their splits, and decoders made from their features.json."""
