"""Publishing: turning a live tool into a registry entry, and loading an entry as a tool again.

To publish, `publish` makes a `candidate` of each tool and asks `plan` for its entry. `tool_sources` finds where the
tool was written. Code from a module or from source text is stored as it is (`given_code`). Code from a notebook is cut
out by `slicing/` and assembled by `tool_module`, with help from `targets`, `hidden`, `inner_tools` and `secret_checks`.
Values become literals (`plain`, `literals`) or files (`saving`). `check/` compares the result with the notebook by
`fingerprint`, `republishing` relates it to the earlier entry, and `report` and `status` tell the author.

To load, `registry` lists the tools from their `entries`, without running any code. At a tool's first call, `loading`
runs its source, together with the tools that `sharing` groups with it, and `making` builds the `Tool`. That source may
call `support`, which reads `saved` values. `export/` writes entries as Python. The remaining files are helpers.

Terms (`slicing/` and `check/` define more):
    entry: A tool as it is stored in `tools.toml`.
    part: An object that an entry names: the tool's function or object, its init function, a factory or a hidden value.
    set-up: The code that runs before a tool's first call. Tools with the same `Entry.setup` name may share it.
    recipe: A digest of the statements behind a tool's values, which shows without the check whether they have changed.
"""
