"""The engine behind every loader: plan, fetch and decode. CONTRIBUTING.md follows a batch's path.

The stages pass plain data, one way. None imports torch: the user's code reaches them as a source's `transform`.
"""
