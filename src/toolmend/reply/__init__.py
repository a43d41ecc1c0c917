"""The rules about a reply, written once over the events that every API decodes into. No I/O."""
