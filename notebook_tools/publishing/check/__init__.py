"""Loading what is about to be published in a fresh process, and comparing it with the notebook.

`launch` starts that process with some `messages`. There, `process` loads each tool, under a `guard` that lets nothing
be changed. Back in the kernel, `repair` turns each difference into a wider slice, a saved value or a refusal.
"""
