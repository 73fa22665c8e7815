/** "Keep as a test": show the case as it will be stored, let it be edited, and store it. */
import { useEffect, useState } from "preact/hooks";
import type { ProposedCase } from "../protocol";
import { useHost, useTask } from "./host";
import { Button, Notice, Pending, Prose } from "./parts";

export function KeepAsTest({ propose, onClose }: { propose: () => Promise<ProposedCase>; onClose: () => void }) {
  const { ask } = useHost();
  const [proposal, load] = useTask<ProposedCase>();
  const [kept, start] = useTask<string>();
  const [edited, setEdited] = useState<string>();
  useEffect(() => void load(propose()), []);
  if (kept.value)
    return <Notice kind="success" text={`Kept in \`${kept.value}\`. Run it with \`notebook-tools test\`.`} />;
  if (!proposal.value) return <Pending progress={proposal} />;
  const { file, notes } = proposal.value;
  const text = edited ?? proposal.value.text;
  const aboutAnswer = text.includes('"answer":') ? " `answer` is text that the model's answer must contain." : "";
  return (
    <section class="nbt-stack" aria-label="Case to keep">
      <p class="nbt-muted">
        <Prose text={`This will be added to \`${file}\`. Correct it if it is not what should happen.${aboutAnswer}`} />
      </p>
      <textarea
        class="nbt-value"
        aria-label="Case"
        rows={Math.min(text.split("\n").length, 18)}
        spellcheck={false}
        value={text}
        onInput={(event) => setEdited(event.currentTarget.value)}
      />
      {notes.map((note) => (
        <Notice kind="warning" text={note} />
      ))}
      <Pending progress={kept} />
      <div class="nbt-bar">
        <Button kind="primary" busy={kept.busy} onClick={() => start(ask("keep_case", { text }))}>
          Keep
        </Button>
        <Button kind="quiet" onClick={onClose}>
          Cancel
        </Button>
      </div>
    </section>
  );
}
