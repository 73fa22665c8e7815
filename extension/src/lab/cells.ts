/** What the extension does to notebooks: insert cells, make tools of them, and find them again. */
import type { JupyterFrontEnd } from "@jupyterlab/application";
import { type INotebookTracker, NotebookActions, NotebookPanel } from "@jupyterlab/notebook";
import { FIRST_TOOL, LOAD_EXTENSION } from "../view/gallery";

const TOOL_MAGIC = /^\s*%%tool\b/;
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
  panel.sessionContext.ready.then(() => {
    panel.sessionContext.session?.kernel?.requestExecute({ code: LOAD_EXTENSION, silent: true });
  });
}

export class Cells {
  constructor(
    private readonly app: JupyterFrontEnd,
    private readonly notebooks: INotebookTracker,
  ) {}

  /** Put code in the active cell if that is empty, else in a new one below. With no notebook open, start one. */
  async insert(code: string): Promise<void> {
    const panel: NotebookPanel =
      this.notebooks.currentWidget ?? (await this.app.commands.execute("notebook:create-new"));
    await panel.context.ready;
    const notebook = panel.content;
    const active = notebook.activeCell?.model;
    if (active?.type !== "code" || active.sharedModel.getSource().trim()) {
      NotebookActions.insertBelow(notebook);
      NotebookActions.changeCellType(notebook, "code");
    }
    notebook.activeCell?.model.sharedModel.setSource(code.trimEnd());
    if (TOOL_MAGIC.test(code)) ensureLoaded(panel);
    this.app.shell.activateById(panel.id);
    await notebook.scrollToItem(notebook.activeCellIndex);
    notebook.mode = "edit";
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

  /** Open a notebook at the last cell that defines the tool or, failing that, names it. */
  async reveal(path: string, tool: string): Promise<void> {
    await this.app.serviceManager.contents.get(path, { content: false }).catch(() => {
      throw new Error(`${path} is no longer there. It may have been moved or renamed.`);
    });
    const panel = await this.app.commands.execute("docmanager:open", { path });
    if (!(panel instanceof NotebookPanel)) return;
    await panel.context.ready;
    const name = tool.replace(/[^\w-]/g, "");
    const patterns = [String.raw`(?:def|class|%%tool)\s+${name}(?![\w-])`, `["']${name}["']`];
    const sources = sourcesOf(panel);
    const found = patterns.map((pattern) => sources.findLastIndex((source) => new RegExp(pattern).test(source)));
    const index = found.find((each) => each >= 0);
    if (index === undefined) return;
    panel.content.activeCellIndex = index;
    await panel.content.scrollToItem(index);
  }
}
