"""Type hints as JSON Schemas and strict loaders, and values as plain data."""
