"""Turning live functions, classes and values into self-contained source. Start at `gather`.

Nothing here runs the author's code: it reads live objects and the text of the cells that made them.
"""
