"""The Responses API's stored state, for servers that have none."""
