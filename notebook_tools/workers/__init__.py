"""Running tools in other processes: every published tool of a server, and any tool that has a runtime.

In the host, a tool's calls come in through `call_path` or, in a server, `served`. Each is a `call` of the `version`
that the tool's `runner` keeps current. The tools of a group (`groups`) share a `pool`, and each `worker` in it is one
process. Pools and workers belong to one event `loop`. `environments` builds what a runtime needs.

In a worker, `service` takes the host's requests, `in_worker` loads and calls the tools, and `state` says what they
keep between calls. `messages` is what the two sides tell each other, over a `channel`.
"""
