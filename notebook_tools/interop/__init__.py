"""Tools in other systems: provider formats, agent frameworks and MCP."""
