"""Checking a tool, or an agent's use of its tools, against cases."""
