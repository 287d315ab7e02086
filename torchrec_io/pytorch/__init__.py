"""The PyTorch face: samples, batches, workers and ranks."""
