"""What was hidden through the API stays hidden when a tool's cell is run again."""

from dataclasses import replace

from notebook_tools.core.definition import Spec
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.injection import InjectedArg

Hidden = dict[str, InjectedArg]


def edits_to_keep(edits: Hidden, declared: Hidden, spec: Spec) -> Hidden:
    """The edits that survive a new run of the cell: all but those of arguments that it now hides differently."""
    restated = {
        argument.name
        for argument in spec.nonLlmKwargs
        if argument.name not in declared or not argument.says_the_same(declared[argument.name])
    }
    return {name: edit for name, edit in edits.items() if name not in restated}


def with_edits(spec: Spec, edits: Hidden, code: Implementation) -> Spec:
    """The cell's options with these edits made again."""
    hidden = {argument.name: argument for argument in spec.nonLlmKwargs}
    for name, edit in edits.items():
        if parameter := code.inputs.parameters.get(name):
            # If it relied on a default that is now gone, it stays hidden and its caller must supply it.
            hidden[name] = replace(edit, noDefaults=True) if parameter.required and not edit.has_source else edit
    return replace(spec, nonLlmKwargs=list(hidden.values()))
