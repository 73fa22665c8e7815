"""`%%tool`, `%%c3type`, `%tools` and `%tool_load`."""

from typing import TYPE_CHECKING, Any

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand

from notebook_tools.jupyter.cells import run_tool_cell
from notebook_tools.jupyter.options import UsageError
from notebook_tools.publishing.slicing.history import note_cell
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.tools.c3 import c3
from notebook_tools.tools.native import NativePy

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


@magics_class
class ToolMagics(Magics):
    shell: "InteractiveShell"

    @no_var_expand
    @cell_magic
    def tool(self, line: str, cell: str) -> NativePy:
        """Make a tool of the function in this cell, and show its card.

        %%tool [NAME] [options]

        --inject ARG         hide ARG; its value follows the notebook's variable of that name
        --inject ARG=EXPR    hide ARG; its value is that of the Python expression
        --env ARG=VAR        hide ARG; read it from an environment variable
        --factory ARG=FUNC   hide ARG; FUNC() makes it when it is first needed
        --caller ARG[=CLAIM] hide ARG; it is whoever the server knows to be calling
        --supplied ARG       hide ARG; the caller supplies it
        --hide ARG           hide ARG; it keeps the function's default
        --secret ARG, --not-secret ARG
        --init FUNC          run FUNC() once, before the first call
        --action FAMILY      read, read_personal, write_or_delete, send_external or execute_code
        --timeout SECONDS, --rate-limit CALLS_A_SECOND, --concurrency N, --runtime NAME
        --description TEXT, --example JSON, --permission NAME, --redact FIELD
        --function FUNC      the function, where the tool is named differently
        """
        __tracebackhide__ = True
        return run_tool_cell(self.shell, line, cell)

    @no_var_expand
    @cell_magic
    def c3type(self, line: str, cell: str) -> None:
        """Bind the Type that this cell declares to a class, as `c3.<Name>`.

        %%c3type CLASS
        """
        impl = self.shell.user_ns.get(line.strip())
        if not isinstance(impl, type):
            raise UsageError("Write %%c3type CLASS, naming a class that an earlier cell defined.")
        c3.declare(f"\n{cell}", impl)  # the magic's line counts too
        self.shell.user_ns.setdefault("c3", c3)

    @line_magic
    def tools(self, line: str) -> Any:
        """Show the gallery of drafts, published tools and stock tools."""
        from notebook_tools.jupyter.gallery import Gallery

        if line.strip():
            raise UsageError("%tools takes no arguments. Search in the gallery that it shows.")
        return Gallery()

    @no_var_expand
    @line_magic
    def tool_load(self, line: str) -> None:
        """Put a published tool back in this cell, with its options, for editing.

        %tool_load NAME
        """
        if len(line.split()) != 1:
            raise UsageError("Write %tool_load NAME, naming one published tool. %tools lists them.")
        from notebook_tools.jupyter.notebook_files import cell_for, overwrite_warning

        self.shell.set_next_input(cell_for(line.strip()), replace=True)
        if warning := overwrite_warning(RegistryFile.read(None).entries[line.strip()], self.shell.user_ns):
            print(warning)


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """What `%load_ext notebook_tools` runs."""
    from notebook_tools.jupyter.card import prepare

    shell.register_magics(ToolMagics)
    prepare()
    if note_cell not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", note_cell)
