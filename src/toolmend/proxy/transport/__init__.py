"""The only code that knows aiohttp."""
