/** The anywidget front end: a card, a gallery or a chat, whichever the model holds. */
import type { AnyModel, RenderProps } from "@anywidget/types";
import { render as mount } from "preact";
import {
  type Ask,
  type CardData,
  type ChatNews,
  DISCONNECTED,
  type GalleryData,
  type Host,
  PROJECT_CHANGED,
} from "./protocol";
import { Card } from "./view/card";
import { Chat } from "./view/chat";
import { Gallery } from "./view/gallery";
import { Root } from "./view/host";

type State = { data: CardData | GalleryData | { agent: string } };
type Reply = { id: string; result?: never; error?: string; update?: never };

const KERNEL_GONE = "The kernel that made this has stopped. Run the cell again.";

/** Requests travel as custom messages, which a notebook never saves, so what is typed into a card stays out of it. */
class Kernel {
  private readonly pending = new Map<string, (reply: Reply) => void>();
  private isGone = false;

  constructor(private readonly model: AnyModel<State>) {
    model.on("msg:custom", (reply: Reply) => this.receive(reply));
  }

  readonly ask: Ask = (op, args, onUpdate) =>
    new Promise((resolve, reject) => {
      const id = Math.random().toString(36);
      this.pending.set(id, (reply) => {
        if ("update" in reply) onUpdate?.(reply.update as never);
        else if (reply.error === undefined) resolve(reply.result as never);
        else reject(new Error(reply.error));
      });
      try {
        if (this.isGone) throw new Error();
        this.model.send({ id, op, args });
      } catch {
        this.receive({ id, error: KERNEL_GONE });
      }
    });

  readonly subscribe = (listener: (news: ChatNews) => void) => {
    const hear = (message: ChatNews | Reply) => "chat" in message && listener(message);
    this.model.on("msg:custom", hear);
    return () => this.model.off("msg:custom", hear);
  };

  /** Fail the requests that are under way, and all later ones. */
  giveUp(): void {
    this.isGone = true;
    for (const id of [...this.pending.keys()]) this.receive({ id, error: KERNEL_GONE });
  }

  private receive(reply: Reply): void {
    this.pending.get(reply.id)?.(reply);
    if (!("update" in reply)) this.pending.delete(reply.id);
  }
}

function viewOf(data: State["data"]) {
  if ("rows" in data) return <Gallery data={data} />;
  if ("key" in data) return <Card card={data} />;
  return (
    <section class="nbt-card nbt-panel nbt-stack" aria-label={`Chat with ${data.agent}`}>
      <strong class="nbt-name">{data.agent}</strong>
      <Chat subject={data} />
    </section>
  );
}

function render({ model, el }: RenderProps<State>) {
  const kernel = new Kernel(model);
  let host: Host = {
    ask: kernel.ask,
    subscribe: kernel.subscribe,
    waiting: "Waiting for the kernel, which may be running a cell.",
    ...window.notebookToolsEditing,
  };
  const draw = () => {
    const data = model.get("data");
    mount(<Root host={host}>{viewOf(data)}</Root>, el);
  };
  const observer = new MutationObserver(() => {
    if (host.stopped || !el.classList.contains(DISCONNECTED)) return;
    kernel.giveUp();
    host = { ...host, stopped: KERNEL_GONE };
    draw();
  });
  observer.observe(el, { attributeFilter: ["class"] });

  // Other processes change the project unseen, so look again whenever someone turns to the widget.
  let refreshed = Date.now();
  const refresh = ({ type }: Event) => {
    if (type !== PROJECT_CHANGED && Date.now() - refreshed < 2000) return;
    refreshed = Date.now();
    if (el.offsetParent) host.ask("refresh", {}).catch(console.debug);
  };
  el.addEventListener("pointerenter", refresh);
  el.addEventListener("focusin", refresh);
  window.addEventListener(PROJECT_CHANGED, refresh);

  model.on("change:data", draw);
  draw();
  return () => {
    observer.disconnect();
    window.removeEventListener(PROJECT_CHANGED, refresh);
    mount(null, el);
  };
}

export default { render };
