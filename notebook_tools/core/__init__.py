"""What a tool is, and the one path that runs it. Imports nothing from the other layers."""
