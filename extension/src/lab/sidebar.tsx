/** The gallery in JupyterLab's sidebar. It asks the server, so it needs no kernel. */
import { PathExt, URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";
import { Poll } from "@lumino/polling";
import { Widget } from "@lumino/widgets";
import { render } from "preact";
import type { Editing, GalleryData, Host } from "../protocol";
import { Gallery } from "../view/gallery";
import { Root } from "../view/host";
import { Notice } from "../view/parts";

/** `root` is the project's folder on the server. `gallery` is null if the revision that was sent is still current. */
interface Listing {
  root: string;
  gallery: GalleryData | null;
}

interface Options {
  server: ServerConnection.ISettings;
  editing: Editing;
  /** The folder whose project is shown. */
  folder: () => string;
  reveal: (path: string, tool: string) => Promise<void>;
}

export class Sidebar extends Widget {
  private shown?: { root: string; gallery: GalleryData; host: Host };
  private readonly poll = new Poll({
    factory: () => this.load(),
    frequency: { interval: 3000, backoff: false },
    standby: () => !this.isVisible || document.hidden,
  });

  constructor(private readonly options: Options) {
    super();
    this.id = "notebook-tools-sidebar";
    this.addClass("nbt-sidebar");
  }

  refresh(): void {
    this.poll.refresh();
  }

  dispose(): void {
    this.poll.dispose();
    render(null, this.node);
    super.dispose();
  }

  protected onAfterShow(): void {
    this.refresh();
  }

  private async request<T>(op: string, folder: string, args: object): Promise<T> {
    const { server } = this.options;
    // Polling must not count as activity, or an idle server would never be culled.
    const url = `${URLExt.join(server.baseUrl, "notebook-tools", op)}?no_track_activity=1`;
    const init = { method: "POST", body: JSON.stringify({ folder, args }) };
    const response = await ServerConnection.makeRequest(url, init, server);
    const reply = await response.json().catch(() => ({
      error: "The Notebook Tools server extension does not answer. If it was just installed, restart JupyterLab.",
    }));
    if (!response.ok || reply.error) throw new Error(reply.error ?? reply.message);
    return reply.result;
  }

  private hostFor(root: string): Host {
    return {
      ...this.options.editing,
      waiting: "Waiting for the server.",
      openNotebook: (path, tool) => this.options.reveal(PathExt.join(root, path), tool),
      ask: async (op, args) => {
        const result = await this.request<never>(op, root, args);
        if (op === "discard") this.refresh();
        return result;
      },
    };
  }

  private async load(): Promise<void> {
    const folder = this.options.folder();
    try {
      const known = this.shown?.gallery.revision ?? "";
      const { root, gallery } = await this.request<Listing>("gallery", folder, { known });
      if (!gallery || folder !== this.options.folder()) return;
      const host = this.shown?.root === root ? this.shown.host : this.hostFor(root);
      this.shown = { root, gallery, host };
      render(
        <Root host={host}>
          <Gallery key={root} data={gallery} />
        </Root>,
        this.node,
      );
    } catch (error) {
      this.shown = undefined;
      render(
        <div class="nbt">
          <Notice kind="error" text={(error as Error).message} />
        </div>,
        this.node,
      );
    }
  }
}
