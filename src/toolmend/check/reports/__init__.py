"""A run in each of its formats. Text from the server stays text in all of them."""
