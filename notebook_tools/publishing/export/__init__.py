"""Stored tools as Python again: a `%%tool` line, statements that make a tool, or one plain module."""
