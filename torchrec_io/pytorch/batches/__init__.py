"""Columns as samples and as batches of tensors."""
