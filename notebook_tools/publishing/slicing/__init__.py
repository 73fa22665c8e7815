"""Finding the statements that made what a tool uses.

`history` lists what has run. `code` reads one statement, and `flow` links each name to the statements that set it.
`effects` says what a statement does outside the process. `targets` names a tool's own parts, `slicer` walks back from
them and gives each value a form, and `render` writes the module, with `paths` made to work from any folder.

All of this guesses from text. It may be wrong, because the check follows.
"""
