"""Finds out what a model's chat template does with each feature of a request."""
