"""The wire APIs: bytes in and bytes out, with no I/O."""
