"""Environments, the workers that run tools in them, and the sandbox."""
