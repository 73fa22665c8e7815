/** The anywidget front end: a card or a gallery, whichever the model holds. */
import type { AnyModel, RenderProps } from "@anywidget/types";
import { render as mount } from "preact";
import type { Ask, CardData, GalleryData } from "./protocol";
import { Card } from "./view/card";
import { Gallery } from "./view/gallery";
import { Root } from "./view/host";

type State = { data: CardData | GalleryData };
type Reply = { id: string; result: never; error?: string };

const KERNEL_GONE = "The kernel that made this has stopped. Run the cell again.";

/** Requests travel as custom messages, which a notebook never saves, so what is typed into a card stays out of it. */
function asker(model: AnyModel<State>, el: HTMLElement): Ask {
  const pending = new Map<string, (reply: Reply) => void>();
  model.on("msg:custom", (reply: Reply) => {
    pending.get(reply.id)?.(reply);
    pending.delete(reply.id);
  });
  return (op, args) =>
    new Promise((resolve, reject) => {
      if (el.classList.contains("jupyter-widgets-disconnected")) throw new Error(KERNEL_GONE);
      const id = Math.random().toString(36);
      pending.set(id, (reply) => (reply.error === undefined ? resolve(reply.result) : reject(new Error(reply.error))));
      try {
        model.send({ id, op, args });
      } catch {
        reject(new Error(KERNEL_GONE));
      }
    });
}

function render({ model, el }: RenderProps<State>) {
  const host = {
    ask: asker(model, el),
    waiting: "Waiting for the kernel, which may be running a cell.",
    ...window.notebookToolsEditing,
  };
  // Other processes change the project unseen, so look again whenever someone turns to the widget.
  let refreshed = Date.now();
  const refresh = () => {
    if (Date.now() - refreshed < 2000) return;
    refreshed = Date.now();
    host.ask("refresh", {}).catch(console.debug);
  };
  el.addEventListener("pointerenter", refresh);
  el.addEventListener("focusin", refresh);

  const draw = () => {
    const data = model.get("data");
    mount(<Root host={host}>{"rows" in data ? <Gallery data={data} /> : <Card card={data} />}</Root>, el);
  };
  model.on("change:data", draw);
  draw();
  return () => mount(null, el);
}

export default { render };
