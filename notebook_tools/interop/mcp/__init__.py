"""The Model Context Protocol: listing tools as it does, and bringing in those of another server."""
