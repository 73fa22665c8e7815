"""From a live tool to a registry entry, and back: the slice, its values, the check, and loading."""
