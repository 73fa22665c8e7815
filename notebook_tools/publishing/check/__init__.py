"""The check: loading what is about to be published in a fresh process, and comparing it with the notebook.

In the kernel, `rounds` drives the loop. `tasks` decides what to ask about each tool, and `launch` starts the process,
with which it exchanges `messages`. There, `process` loads each tool and repeats its calls, while `guard` blocks writes
and `draws` watches for random numbers. Back in the kernel, `repair` turns each difference into a wider slice, a saved
value or a refusal; `sources` tells it whether an input has changed, and `answers` judges the repeated calls.

Terms, besides those of `slicing/`:
    candidate: A tool that is being published, with its choices and its current plan.
    round: One run of the process. After a repair the tool is planned again, and goes into the next round.
    finding: The `Observation` that the process returns for one tool.
    trial: A call of the tool that the author made in the notebook, recorded with its answer.
    set-up: Here, a tool's `initFunction` and factories.
    excuse: A reason why a difference shows no fault. The report lists it under "Not compared".
"""
