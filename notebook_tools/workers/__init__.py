"""Tools that run in a runtime.

In the caller's process, `making` makes such a tool and `call_path` takes its calls. Its `runner` keeps one `version`
of its code and environment current, as `staleness` advises. In the worker, `in_worker` loads and calls the code, and
`state` says whether that may run in several. `messages` is what the two sides tell each other.
"""
