"""Features of the terms in columns of free text."""
