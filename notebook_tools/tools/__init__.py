"""The ways to write a tool, sets of tools, and publishing them."""
