"""The wire APIs: bytes to events and back. Codecs hold no rules and do no I/O."""
