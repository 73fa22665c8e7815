/**
 * Shows a card's static form until its widget is live. Left alone, JupyterLab prefers the widget even in a notebook
 * whose kernel is gone, and shows "Error displaying widget" under every tool.
 */
import type { IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { Panel } from "@lumino/widgets";

const OURS = "application/vnd.notebook-tools.view+json";
const FORMS = { "nbt-static-form": "text/html", "nbt-live-form": "application/vnd.jupyter.widget-view+json" };

/** Renders both forms. The style sheet shows the live one once it has content. */
class Output extends Panel implements IRenderMime.IRenderer {
  constructor(private readonly registry: IRenderMimeRegistry) {
    super();
    this.addClass("nbt-output");
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    for (const old of [...this.widgets]) old.dispose();
    for (const [className, mimeType] of Object.entries(FORMS)) {
      if (!(mimeType in model.data) || !this.registry.getFactory(mimeType)) continue;
      const renderer = this.registry.createRenderer(mimeType);
      renderer.addClass(className);
      this.addWidget(renderer);
      renderer.renderModel(model).catch(console.warn);
    }
  }
}

export function addOutputRenderer(registry: IRenderMimeRegistry): void {
  // Not `safe`: an untrusted notebook gets only the sanitised HTML, as it would without this extension.
  registry.addFactory({ safe: false, mimeTypes: [OURS], createRenderer: () => new Output(registry) }, -20);
}
