"""Serving tools over MCP.

`protocol` answers requests over `stdio` or `http`, with the tools that `served_tools` keeps current: those that are
`published`, or a notebook's `live` ones. `calls` gives each call its place among the `turns`, and sees it through.
"""
