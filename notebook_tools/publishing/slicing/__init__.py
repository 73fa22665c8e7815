"""The slicer: it picks, from all that a notebook has run, the statements that one tool needs.

`history` lists the statements that have run. `code` summarises one statement, `flow` links each name to the statements
that set it, and `effects` says what a statement does outside the process. `notebook` joins these to the live values,
which `objects` inspects. `tracing` walks back from a variable to its statements, and `slicer` gives each variable a
form, within the `choices` made so far (`literal` says whether it may be a literal). `render` writes the module, `paths`
makes its file names work from any folder, and `credentials` finds secrets in it.

All of this guesses from source text. It may be wrong, because `check/` then runs the result.

Terms:
    statement: One run of a top-level statement. A cell that ran twice gives its statements twice.
    step: A statement at its position in the history, with the versions that it reads and those that it writes.
    version: The value of a name as one step left it. Both assigning and changing in place make a new version.
    flow: All the steps of a history, linked by their versions: a data-flow graph.
    form: How a variable is published: as a literal, as the statements that made it, or as a saved value.
    obstacle: A reason why a step cannot run each time that the tool loads.
    live: As it is in the kernel now. `home` is the notebook's dict of globals.
    the author's code: Code of the notebook or the project, as opposed to a library's.

State of the whole process is tracked like variables, under pseudo-names that are not identifiers:
    `$NAME`: An environment variable. `$*` is any or all of them, as for `load_dotenv()`.
    `<random>`, `<numpy.random>`, `<torch>`: The state of that module's global random generator.
    `<pandas settings>`: The options of a library.
    `<process>`: Other global settings, such as the locale.
"""
