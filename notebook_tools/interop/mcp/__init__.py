"""The Model Context Protocol: listing our tools in its format, and using the tools of another server."""
