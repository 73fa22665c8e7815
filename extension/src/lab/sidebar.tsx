/** The gallery in JupyterLab's sidebar. It asks the server, so it needs no kernel. */
import type { ServerConnection } from "@jupyterlab/services";
import { Poll } from "@lumino/polling";
import { Widget } from "@lumino/widgets";
import { render } from "preact";
import { type Editing, type GalleryData, type Host, PROJECT_CHANGED } from "../protocol";
import { Gallery } from "../view/gallery";
import { Root } from "../view/host";
import { Notice } from "../view/parts";
import { type Place, request } from "./server";

/** `root` is the project's folder on the server. `gallery` is null if the revision that was sent is still current. */
interface Listing {
  root: string;
  gallery: GalleryData | null;
}

interface Options {
  server: ServerConnection.ISettings;
  editing: Editing;
  place: () => Place;
}

export class Sidebar extends Widget {
  private shown?: { root: string; folder: string; gallery: GalleryData; host: Host };
  private problem = "";
  private summons = 0;
  private readonly poll = new Poll({
    factory: () => this.load(),
    frequency: { interval: 3000, backoff: false },
    standby: () => !this.isVisible || document.hidden,
  });

  constructor(private readonly options: Options) {
    super();
    this.id = "notebook-tools-sidebar";
    this.addClass("nbt-sidebar");
    this.node.tabIndex = -1;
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

  /** The keyboard leaves the notebook at once, where letters are commands, and goes on to the search box. */
  protected onActivateRequest(): void {
    this.node.focus();
    this.summons += 1;
    this.draw();
  }

  private hostFor(root: string): Host {
    const { server, editing, place } = this.options;
    return {
      ...editing,
      waiting: "Waiting for the server.",
      ask: async (op, args) => {
        const result = await request<never>(server, op, { ...place(), folder: root }, args);
        if (op === "discard" || op === "unpublish") {
          this.refresh();
          window.dispatchEvent(new Event(PROJECT_CHANGED));
        }
        return result;
      },
    };
  }

  /** If the server fails to answer, the same folder's gallery stays, under a notice. */
  private async load(): Promise<void> {
    const place = this.options.place();
    try {
      const known = this.shown?.gallery.revision ?? "";
      const { root, gallery } = await request<Listing>(this.options.server, "gallery", place, { known });
      if (place.folder !== this.options.place().folder || !(gallery || this.problem)) return;
      const host = this.shown?.root === root ? this.shown.host : this.hostFor(root);
      if (this.shown?.root !== root && !this.node.contains(document.activeElement)) this.summons = 0;
      if (gallery) this.shown = { root, gallery, host, folder: place.folder };
      this.problem = "";
    } catch (error) {
      if (this.shown?.folder !== place.folder) this.shown = undefined;
      this.problem = `${this.shown ? "This list may be out of date. " : ""}${(error as Error).message}`;
    }
    this.draw();
  }

  private draw(): void {
    const { shown, problem, summons } = this;
    const notice = problem && <Notice kind="error" text={problem} />;
    const view = shown && (
      <Root host={shown.host}>
        {notice}
        <Gallery key={shown.root} data={shown.gallery} summons={summons} />
      </Root>
    );
    render(view ?? <div class="nbt">{notice}</div>, this.node);
  }
}
