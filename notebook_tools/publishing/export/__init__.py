"""Turning stored tools back into Python code.

`tool_code` writes the code that makes one tool from its source: a `%%tool` line, or statements. `shared_names` puts the
sources of several tools into one namespace, and numbers the names that clash by way of `renaming`. `module_export` uses
both to write one plain module, as `jupyter/notebook_files.py` does to write cells.
"""
