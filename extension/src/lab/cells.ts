/** What the extension does to notebooks: insert cells, make tools of them, and find them again. */
import type { JupyterFrontEnd } from "@jupyterlab/application";
import { type INotebookTracker, type Notebook, NotebookActions, NotebookPanel } from "@jupyterlab/notebook";
import { FIRST_TOOL, LOAD_EXTENSION } from "../view/gallery";

const TOOL_MAGIC = /^\s*%%tool\b/;
const FIRST_LINE = /^\s*.*/;
const BLANK = "FILL_IN";
const LOAD_QUIETLY = 'get_ipython().extension_manager.load_extension("notebook_tools")';
const LOADS_EXTENSION = /^\s*%(?:re)?load_ext\s+notebook_tools\b/m;

const sourcesOf = (panel: NotebookPanel) => panel.content.widgets.map((cell) => cell.model.sharedModel.getSource());

/** `%%tool` is unknown to a kernel until the extension is loaded, so make sure that a cell above does that. */
function ensureLoaded(panel: NotebookPanel): void {
  const notebook = panel.content;
  const index = notebook.activeCellIndex;
  if (
    sourcesOf(panel)
      .slice(0, index)
      .some((source) => LOADS_EXTENSION.test(source))
  )
    return;
  notebook.model?.sharedModel.insertCell(index, { cell_type: "code", source: LOAD_EXTENSION });
  notebook.activeCellIndex = index + 1;
}

export class Cells {
  constructor(
    private readonly app: JupyterFrontEnd,
    private readonly notebooks: INotebookTracker,
  ) {}

  /** Put code in the active cell if that is empty, else in a new one below. With no notebook open, start one. */
  async insert(code: string, kind: "code" | "raw" = "code"): Promise<void> {
    const panel: NotebookPanel =
      this.notebooks.currentWidget ?? (await this.app.commands.execute("notebook:create-new"));
    await panel.context.ready;
    const notebook = panel.content;
    const active = notebook.activeCell?.model;
    if (!active || active.sharedModel.getSource().trim()) NotebookActions.insertBelow(notebook);
    NotebookActions.changeCellType(notebook, kind);
    notebook.activeCell?.model.sharedModel.setSource(code.trimEnd());
    if (TOOL_MAGIC.test(code)) ensureLoaded(panel);
    this.app.shell.activateById(panel.id);
    await notebook.scrollToItem(notebook.activeCellIndex);
    notebook.mode = "edit";
    const [editor, blank] = [notebook.activeCell?.editor, code.indexOf(BLANK)];
    const [start, end] = [blank, blank + BLANK.length].map((offset) => blank >= 0 && editor?.getPositionAt(offset));
    if (start && end) editor?.setSelection({ start, end });
  }

  newTool(): Promise<void> {
    return this.insert(FIRST_TOOL);
  }

  /** Whether the active cell is code that has no cell magic yet. */
  canConvert(): boolean {
    const cell = this.notebooks.activeCell?.model;
    return cell?.type === "code" && !cell.sharedModel.getSource().trimStart().startsWith("%%");
  }

  convert(): void {
    const panel = this.notebooks.currentWidget;
    if (!panel || !this.canConvert()) return;
    panel.content.activeCell?.model.sharedModel.updateSource(0, 0, "%%tool\n");
    ensureLoaded(panel);
  }

  async rewrite(body: string, line: string): Promise<void> {
    const cells = this.notebooks.currentWidget?.content.widgets.map((cell) => cell.model.sharedModel) ?? [];
    const cell = cells.findLast((each) => {
      const source = each.getSource();
      return TOOL_MAGIC.test(source) && source.replace(FIRST_LINE, "").trim() === body.trim();
    });
    if (!cell) throw new Error("The tool's cell has changed since it ran. Run it again, or copy the line into it.");
    cell.updateSource(0, FIRST_LINE.exec(cell.getSource())?.[0].length ?? 0, line);
  }

  /** The code cells of the notebooks that are open, saved or not, by path. */
  unsaved(): Record<string, string[]> {
    const open = this.notebooks.filter((panel) => panel.context.isReady);
    const code = (panel: NotebookPanel) =>
      panel.content.widgets.map(({ model }) => (model.type === "code" ? model.sharedModel.getSource() : ""));
    return Object.fromEntries(open.map((panel) => [panel.context.localPath, code(panel)]));
  }

  async reveal(path: string, index: number): Promise<void> {
    const panel = await this.app.commands.execute("docmanager:open", { path });
    if (!(panel instanceof NotebookPanel)) return;
    await panel.context.ready;
    panel.content.activeCellIndex = index;
    await panel.content.scrollToItem(index);
  }

  /** After a restart the first cell to run may be a `%%tool` cell, so its kernel loads the magic just before. */
  prepareFor(notebook: Notebook, source: string): void {
    if (!TOOL_MAGIC.test(source)) return;
    const kernel = this.notebooks.find((panel) => panel.content === notebook)?.sessionContext.session?.kernel;
    kernel?.requestExecute({ code: LOAD_QUIETLY, silent: true, store_history: false, stop_on_error: false });
  }
}
