"""A turn's dealings with the server itself: its address, its window, and its loading."""
