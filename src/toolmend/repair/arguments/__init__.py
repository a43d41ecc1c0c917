"""The types of arguments, as the schema of their tool asks for them."""
