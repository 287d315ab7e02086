"""Turns the transform that a user already has into an image plan, and whatever must still run as written."""
