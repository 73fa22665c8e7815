"""The code that the tools of one notebook have in common, stored once as a `[[setup]]` table.

Each statement is a step with a label. A tool's stored source names the steps that it uses, in their place.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from notebook_tools.store.entry import RegistryError
from notebook_tools.store.source_text import is_import, joined, split

_LABEL = re.compile(r"(?m)^# step: ([0-9a-f]{6}x*)[ \t]*\n")
_REFERENCE = re.compile(r"(?m)^# steps:((?: [0-9a-f]{6}x*)+)[ \t]*$")


@dataclass
class Setup:
    """One `[[setup]]` table. `steps` maps each label to its statement, in the file's order."""

    name: str
    steps: dict[str, str] = field(default_factory=dict)

    def read(self, source: str) -> None:
        """Add the steps of a table's source."""
        _, *parts = _LABEL.split(source)
        self.steps.update(zip(parts[::2], (part.strip() for part in parts[1::2]), strict=True))

    def to_table(self) -> dict[str, str]:
        """The table to write."""
        source = "\n".join(f"# step: {label}\n{text}\n" for label, text in self.steps.items())
        return {"name": self.name, "source": source}

    def expanded(self, source: str) -> str:
        """A tool's whole module, from its stored source."""
        try:
            return _REFERENCE.sub(lambda found: joined(self.steps[label] for label in found[1].split())[:-1], source)
        except KeyError as error:
            raise RegistryError(f"the set-up {self.name!r} has no step {error.args[0]}.") from None

    def take_from(self, source: str, target: str) -> str:
        """Move a tool's statements into this set-up, and return its source with references in their place.

        The imports and the tool's own function stay in the source.
        """
        if _LABEL.search(source + "\n") or _REFERENCE.search(source):
            problem = "has a line that starts with `# step:`, as the registry's own marks do. Reword that line"
            raise RegistryError(f"The code of {target!r} {problem}.")
        statements = split(source)
        if joined(statements) != source:  # laid out by hand, which is kept
            return source
        is_own = re.compile(rf"(?m)^(async )?def {re.escape(target)}\b").search
        stored, done, label = "", 0, ""
        for stays, run in groupby(statements, lambda text: bool(is_import(text) or is_own(text))):
            texts = list(run)
            start = source.index(texts[0], done)
            end = start + len(joined(texts)) - 1
            labels = [] if stays else [label := self._label_of(text, after=label) for text in texts]
            stored += source[done:end] if stays else f"{source[done:start]}# steps: {' '.join(labels)}"
            done = end
        return stored + source[done:]

    def _label_of(self, text: str, after: str) -> str:
        """The label of the step with this text. A new step is inserted behind the step `after`, or else last."""
        for label, known in self.steps.items():
            if known == text:
                return label
        label = hashlib.sha256(text.encode()).hexdigest()[:6]
        while label in self.steps:  # that step was edited by hand
            label += "x"
        steps = list(self.steps.items())
        steps.insert(list(self.steps).index(after) + 1 if after else len(steps), (label, text))
        self.steps = dict(steps)
        return label

    def keep_used(self, sources: Iterable[str]) -> None:
        """Drop the steps to which none of these stored sources refers."""
        used = {label for source in sources for labels in _REFERENCE.findall(source) for label in labels.split()}
        self.steps = {label: text for label, text in self.steps.items() if label in used}
