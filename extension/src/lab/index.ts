/** The JupyterLab plugin: the sidebar, the palette's commands, and the renderer of saved cards. */
import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { PathExt } from "@jupyterlab/coreutils";
import { IDefaultFileBrowser } from "@jupyterlab/filebrowser";
import { INotebookTracker, NotebookActions } from "@jupyterlab/notebook";
import { LabIcon } from "@jupyterlab/ui-components";
import type { Editing } from "../protocol";
import { Cells } from "./cells";
import { addOutputRenderer } from "./output";
import { type Place, request } from "./server";
import { Sidebar } from "./sidebar";

const icon = new LabIcon({
  name: "notebook-tools:toolbox",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" width="16">
    <path class="jp-icon3" fill="#616161" fill-rule="evenodd" d="M9 3h6a2 2 0 0 1 2 2v2h3a2 2 0 0 1 2 2v3.5h-7.5V11h-5v1.5H2V9a2 2 0 0 1 2-2h3V5a2 2 0 0 1 2-2zm0 2v2h6V5zM2 14h7.5v2h5v-2H22v5a2 2 0 0 1-2 2H4a2 2 0 0 1-2-2z"/>
  </svg>`,
});

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
  files: IDefaultFileBrowser | null,
): void {
  const cells = new Cells(app, notebooks);
  const server = app.serviceManager.serverSettings;
  const place = (): Place => {
    const notebook = notebooks.currentWidget?.context.localPath;
    return { folder: notebook === undefined ? (files?.model.path ?? "") : PathExt.dirname(notebook), notebook };
  };
  const editing: Editing = {
    insertCell: (text, kind) => cells.insert(text, kind),
    newTool: () => cells.newTool(),
    interrupt: (element) =>
      notebooks.find((panel) => panel.node.contains(element))?.sessionContext.session?.kernel?.interrupt(),
    rewriteCell: (body, line) => cells.rewrite(body, line),
    goToCell: async (key) => {
      const args = { key, unsaved: cells.unsaved() };
      const { path, cell } = await request<{ path: string; cell: number }>(server, "locate", place(), args);
      await cells.reveal(path, cell);
    },
  };
  window.notebookToolsEditing = editing;

  const sidebar = new Sidebar({ server, editing, place });
  sidebar.title.icon = icon;
  sidebar.title.caption = "Tool Gallery";
  app.shell.add(sidebar, "left", { rank: 450 });
  restorer?.add(sidebar, sidebar.id);
  notebooks.currentChanged.connect(() => sidebar.refresh());
  files?.model.pathChanged.connect(() => sidebar.refresh());
  NotebookActions.executed.connect(() => sidebar.refresh());
  NotebookActions.executionScheduled.connect((_, { notebook, cell }) => {
    cells.prepareFor(notebook, cell.model.sharedModel.getSource());
  });
  notebooks.widgetAdded.connect((_, panel) => addOutputRenderer(panel));

  const commands = {
    "new-tool": { label: "New Tool Cell", execute: () => cells.newTool() },
    "cell-to-tool": {
      label: "Turn Cell into a Tool",
      isEnabled: () => cells.canConvert(),
      execute: () => cells.convert(),
    },
    gallery: { label: "Show Tool Gallery", execute: () => app.shell.activateById(sidebar.id) },
  };
  for (const [name, options] of Object.entries(commands)) {
    const command = `notebook-tools:${name}`;
    app.commands.addCommand(command, options);
    palette?.addItem({ command, category: "Notebook Tools" });
  }
}

export default {
  id: "notebook-tools:plugin",
  description: "The tool gallery, and commands that write tool cells.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette, ILayoutRestorer, IDefaultFileBrowser],
  activate,
} satisfies JupyterFrontEndPlugin<void>;
