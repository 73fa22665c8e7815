"""Running tools in other processes: every published tool of a server, and any tool that has a runtime.

The host is the process that starts the workers. There, calls enter through `call_path` or, in a server, `served`. A
tool's `runner` keeps a current `version` of its code, and `call` takes one call of that version to a worker and back.
Tools that share objects (`groups`) share a `pool`, in which each `worker` is one process. Pools and workers all run on
one event `loop`. `environments` builds the virtual environment that a runtime needs.

In a worker, `service` takes the host's requests, `in_worker` loads and calls the tools, and `state` says what they
keep between calls. `messages` is what the two sides tell each other, over a `channel`.
"""
