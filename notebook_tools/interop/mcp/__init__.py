"""The Model Context Protocol: serving tools, and bringing in those of another server."""
