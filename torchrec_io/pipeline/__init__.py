"""The stages behind every loader: plan, fetch, decode and assemble. docs/development.md draws a batch's path.

They pass plain data, one way. None imports torch: the user's code reaches them as a source's `transform`.
"""
