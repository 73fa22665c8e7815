/**
 * Shows a card's static form until its widget is live. Left alone, JupyterLab prefers the widget even in a notebook
 * whose kernel is gone, and shows "Error displaying widget" under every tool.
 */
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { IRenderMime } from "@jupyterlab/rendermime";
import { Panel } from "@lumino/widgets";
import { DISCONNECTED } from "../protocol";

const OURS = "application/vnd.notebook-tools.view+json";
const WIDGET = "application/vnd.jupyter.widget-view+json";

/** Renders both forms. The style sheet shows the live one once it has content. */
class Output extends Panel implements IRenderMime.IRenderer {
  private latest?: IRenderMime.IMimeModel;

  constructor(
    private readonly panel: NotebookPanel,
    private readonly widgetsReady: Promise<unknown>,
  ) {
    super();
    this.addClass("nbt-output");
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    this.latest = model;
    for (const old of [...this.widgets]) old.dispose();
    // The widget of a cell that is running is about to arrive, and the static form should not flash before it.
    this.toggleClass("nbt-arriving", this.panel.sessionContext.session?.kernel?.status === "busy");
    this.addForm(model, "text/html", "nbt-static-form");
    this.widgetsReady.then(() => this.latest === model && this.addForm(model, WIDGET, "nbt-live-form"));
  }

  private addForm(model: IRenderMime.IMimeModel, mimeType: string, className: string): void {
    if (this.isDisposed) return;
    const registry = this.panel.content.rendermime;
    if (!(mimeType in model.data) || !registry.getFactory(mimeType)) return;
    const renderer = registry.createRenderer(mimeType);
    renderer.addClass(className);
    this.addWidget(renderer);
    renderer.renderModel(model).catch(console.warn);
  }
}

export function addOutputRenderer(panel: NotebookPanel): void {
  // ipywidgets gives a notebook its working renderer just after the session is ready. One made sooner never draws.
  const widgetsReady = panel.sessionContext.ready.then(() => new Promise((resolve) => setTimeout(resolve)));
  // Not `safe`: an untrusted notebook gets only the sanitised HTML, as it would without this extension.
  const factory = { safe: false, mimeTypes: [OURS], createRenderer: () => new Output(panel, widgetsReady) };
  panel.content.rendermime.addFactory(factory, -20);

  // ipywidgets itself notices only a restart that was asked for, and not a crash, a shutdown or another kernel.
  const disconnect = () => {
    for (const view of panel.node.querySelectorAll(".nbt")) view.parentElement?.classList.add(DISCONNECTED);
  };
  panel.sessionContext.statusChanged.connect((_, status) => /restarting|dead/.test(status) && disconnect());
  panel.sessionContext.kernelChanged.connect((_, { oldValue }) => oldValue && disconnect());
}
