/** A tool's card: a few lines that say what the model sees, and panels that open below them. */
import { useState } from "preact/hooks";
import type { CardData } from "../protocol";
import { Actions } from "./actions";
import { Chat } from "./chat";
import { useAnswer, useHost, useTask } from "./host";
import { InjectedArguments, UnsavedEdits } from "./injected";
import { ModelSees } from "./model";
import { ActionBadge, Button, Code, Notice, Pending, Prose, StatusBadge } from "./parts";
import { membersOf, typeText } from "./schema";
import { TryIt } from "./try";

function Source({ card }: { card: CardData }) {
  const answer = useAnswer("source", { key: card.key }, card);
  const { source, diff } = answer.value ?? {};
  return (
    <div class="nbt-stack">
      <Pending progress={answer} />
      {diff && (
        <>
          <span class="nbt-muted">Changes since publishing</span>
          <Code text={diff} language="diff" label="Changes since publishing" />
          <span class="nbt-muted">Current source</span>
        </>
      )}
      {source && <Code text={source} language="python" label="Source" />}
      {source === "" && <p class="nbt-muted">The source of this tool is not available.</p>}
    </div>
  );
}

const PANELS = {
  "What the model sees": ModelSees,
  "Injected arguments": InjectedArguments,
  "Try it": TryIt,
  "Ask a model": ({ card }: { card: CardData }) => <Chat subject={{ tools: [card.key] }} />,
  Source,
};
type Panel = keyof typeof PANELS;

function Signature({ card }: { card: CardData }) {
  const members = membersOf(card.schema, card.schema);
  return (
    <dl class="nbt-signature">
      <dt>Model sees</dt>
      <dd class="nbt-offered">
        {members.map(({ name, shape, required }) => (
          <span class="nbt-chip" title={shape.description}>
            <b>{name}</b> {typeText(shape, card.schema)}
            {!required && (shape.default === undefined ? ", optional" : ` = ${JSON.stringify(shape.default)}`)}
          </span>
        ))}
        {!members.length && <span class="nbt-muted">no parameters</span>}
      </dd>
      {card.injected.length > 0 && (
        <>
          <dt>Hidden</dt>
          <dd class="nbt-hidden">
            {card.injected.map(({ name, shown }) => (
              <span class="nbt-chip nbt-chip-hidden" title={shown}>
                <b>{name}</b> {shown}
              </span>
            ))}
          </dd>
        </>
      )}
    </dl>
  );
}

/** What publishing did: a sentence, then lines with a label, or under the label before. */
function Report({ text }: { text: string }) {
  const [heading = "", ...lines] = text.split("\n");
  const [dismissed, setDismissed] = useState(false);
  if (dismissed) return null;
  return (
    <Notice kind="success" text={heading}>
      <Button kind="quiet" onClick={() => setDismissed(true)}>
        Dismiss
      </Button>
      <div class="nbt-report-lines">
        {lines.map((line) => {
          const [, label, rest] = /^ {2}(\S.*?)? {2,}(.*)$/.exec(line) ?? ["", "", line];
          return (
            <>
              <span>{label}</span>
              <span>{rest}</span>
            </>
          );
        })}
      </div>
    </Notice>
  );
}

export function Card({ card, inGallery }: { card: CardData; inGallery?: boolean }) {
  const { ask, stopped } = useHost();
  const [open, setOpen] = useState<Panel | null>(
    inGallery ? "What the model sees" : card.chatted ? "Ask a model" : null,
  );
  // The form stays mounted once seen, so that what was typed survives a look at another panel.
  const [tried, setTried] = useState(false);
  const [publishing, start] = useTask<string>();
  const { key, name, status } = card;
  const unusable = card.unoffered.filter(({ required }) => required);
  const panels = (Object.keys(PANELS) as Panel[]).filter(
    (panel) => card.runnable || !["Try it", "Ask a model"].includes(panel),
  );
  const toggle = (panel: Panel) => {
    setOpen(open === panel && !inGallery ? null : panel);
    if (panel === "Try it") setTried(true);
  };
  // A refusal is about the card as it then was, and goes when the tool changes.
  const [attempted, setAttempted] = useState<CardData>();
  const publish = (replace: boolean) => {
    setAttempted(card);
    start(ask("publish", { key, replace }));
  };
  return (
    <section class={open ? "nbt-card nbt-open" : "nbt-card"} aria-label={`Tool ${name}`}>
      <div class="nbt-summary nbt-stack">
        <header class="nbt-bar">
          <strong class="nbt-name">{name}</strong>
          <StatusBadge status={status} long />
          <ActionBadge action={card.action} />
          <span class="nbt-muted nbt-grow">{card.facts.join(" · ")}</span>
          {card.live && !stopped && (status === "draft" || status === "changed") && !unusable.length && (
            <Button kind="primary" busy={publishing.busy} onClick={() => publish(false)}>
              {publishing.busy ? "Publishing…" : status === "changed" ? "Publish changes" : "Publish"}
            </Button>
          )}
        </header>
        <p class={card.description ? "nbt-description" : "nbt-muted"}>
          <Prose text={card.description || "No description. Add a docstring: a model chooses tools by it."} />
        </p>
        {!inGallery && <Signature card={card} />}
        {card.note && <Notice kind="info" text={card.note} />}
        {card.unsaved.length > 0 && !stopped && <UnsavedEdits card={card} />}
        {unusable.map(({ name, type }) => (
          <Notice
            kind="warning"
            text={`A model cannot give \`${name}\`: ${type} has no JSON form. Hide it to use this tool.`}
          >
            {card.live && open !== "Injected arguments" && (
              <Button onClick={() => setOpen("Injected arguments")}>Hide it…</Button>
            )}
          </Notice>
        ))}
        {card.warnings.map((text) => (
          <Notice kind="warning" text={text} />
        ))}
        {card.suggestion && (
          <p class="nbt-muted">
            <Prose text={card.suggestion} />
          </p>
        )}
        {publishing.busy && <p class="nbt-muted nbt-slow">Waiting for the kernel to check it in a fresh process.</p>}
        {publishing.error && JSON.stringify(attempted) === JSON.stringify(card) && (
          <Notice kind="error" text={publishing.error}>
            {publishing.error.includes("replace=True") && <Button onClick={() => publish(true)}>Replace it</Button>}
          </Notice>
        )}
        {publishing.value && status === "published" && <Report text={publishing.value} />}
        {inGallery && <Actions card={card} />}
      </div>
      <nav class="nbt-tabs" aria-label="Details">
        {panels.map((panel) => (
          <button type="button" aria-expanded={open === panel} onClick={() => toggle(panel)}>
            {panel === "Injected arguments" ? (
              <>
                Injected<span class="nbt-if-wide"> arguments</span>
              </>
            ) : (
              panel
            )}
            {panel === "Source" && ["changed", "superseded"].includes(status) && (
              <span class="nbt-if-wide"> and changes</span>
            )}
          </button>
        ))}
      </nav>
      {panels.map((panel) => {
        const Content = PANELS[panel];
        const wanted = open === panel || (panel === "Try it" && tried);
        return (
          wanted && (
            <section key={panel} class="nbt-panel" aria-label={panel} hidden={open !== panel}>
              <Content card={card} />
            </section>
          )
        );
      })}
    </section>
  );
}
