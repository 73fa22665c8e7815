/** What can be done with a tool from the gallery, where its cell is not at hand. */
import { useState } from "preact/hooks";
import type { CardData } from "../protocol";
import { useHost, useTask } from "./host";
import { Button, Code, Notice, Pending } from "./parts";

export function Actions({ card }: { card: CardData }) {
  const { ask, insertCell, goToCell } = useHost();
  const [task, start] = useTask<{ code: string; warning: string } | null>();
  const [confirming, setConfirming] = useState<"Discard" | "Remove" | null>(null);
  const { key, name, notebook } = card;
  const cell = async (purpose: "use" | "edit") => {
    const made = await ask("cell", { key, purpose });
    await insertCell?.(made.code);
    if (purpose === "edit") await ask("begin_editing", { key });
    return made;
  };
  const questions = {
    Discard: `Discard the draft of \`${name}\`${notebook ? ` in ${notebook}` : ""}? Its cell and tools.toml stay as they are.`,
    Remove: `Remove \`${name}\` from tools.toml? Whatever calls it will fail. Its notebook stays as it is.`,
  };
  const confirm = async () => {
    await start(confirming === "Discard" ? ask("discard", { key, notebook }) : ask("unpublish", { key }));
    setConfirming(null);
  };
  return (
    <>
      <div class="nbt-bar">
        {card.usable && (
          <Button busy={task.busy} onClick={() => start(cell("use"))}>
            {insertCell ? "Use in a cell" : "Code to use it"}
          </Button>
        )}
        {card.editable && (
          <Button busy={task.busy} onClick={() => start(cell("edit"))}>
            {insertCell ? "Edit in a cell" : "Code to edit it"}
          </Button>
        )}
        {notebook?.endsWith(".ipynb") && goToCell && (
          <Button onClick={() => start(goToCell(key).then(() => null))}>Go to notebook</Button>
        )}
        {card.discardable && <Button onClick={() => setConfirming("Discard")}>Discard draft</Button>}
        {card.removable && <Button onClick={() => setConfirming("Remove")}>Unpublish</Button>}
      </div>
      {confirming && (
        <Notice kind="warning" text={questions[confirming]}>
          <Button onClick={confirm}>{confirming}</Button>
          <Button kind="quiet" onClick={() => setConfirming(null)}>
            Keep
          </Button>
        </Notice>
      )}
      <Pending progress={task} />
      {task.value?.warning && <Notice kind="warning" text={task.value.warning} />}
      {task.value && !insertCell && <Code text={task.value.code} language="python" label="Code for a cell" />}
    </>
  );
}
