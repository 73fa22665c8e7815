"""Real kernels, for tests."""

import asyncio
import re
from contextlib import contextmanager

import nbformat
from nbclient import NotebookClient


def notebook_of(*cells):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])


def shown(cell):
    """All the text that a cell printed, displayed or raised, without colours."""
    parts = (
        o.get("text") or o.get("data", {}).get("text/plain") or "\n".join(o.get("traceback", ())) for o in cell.outputs
    )
    return re.sub(r"\x1b\[[0-9;]*m", "", "".join(parts))


class Kernel:
    """Runs one cell after another, as a person would."""

    def __init__(self, client):
        self.client = client

    def attempt(self, source):
        """Run a cell that may fail."""
        cells = self.client.nb.cells
        cells.append(nbformat.v4.new_code_cell(source))
        return self.client.execute_cell(cells[-1], len(cells) - 1)

    def run(self, source):
        """Run a cell that must succeed, and give what it showed."""
        cell = self.attempt(source)
        assert not any(output.output_type == "error" for output in cell.outputs), shown(cell)
        return shown(cell)

    def interrupt(self):
        asyncio.run(self.client.km.interrupt_kernel())


@contextmanager
def kernel_in(folder):
    client = NotebookClient(
        notebook_of(), timeout=120, allow_errors=True, resources={"metadata": {"path": str(folder)}}
    )
    with client.setup_kernel():
        yield Kernel(client)
