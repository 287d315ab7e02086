"""Payload bytes to arrays, and back."""
