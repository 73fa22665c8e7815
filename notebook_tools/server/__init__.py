"""Serving tools over MCP.

`protocol` answers requests that arrive over `stdio` or `http`. `served_tools` keeps the list of tools current, from a
registry (`published`) or a notebook (`live`). `calls` runs each call once `turns` says that it may start.
"""
