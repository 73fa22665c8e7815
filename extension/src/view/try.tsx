/** "Try it": call the tool as a model would, and see what the model would get. */
import { useState } from "preact/hooks";
import type { CardData, FieldError, Outcome, Report } from "../protocol";
import { type Entry, fromJson, isUnchanged, Writer } from "./entries";
import { Members } from "./form";
import { useHost, useTask } from "./host";
import { KeepAsTest } from "./keep";
import { Button, Code, duration, Notice, Pending } from "./parts";
import { shapeOf } from "./schema";

function Result({ outcome, isOld }: { outcome: Outcome; isOld: boolean }) {
  if (isOld) return <Notice kind="info" text="The tool, or a value that it uses, has changed. Run it again." />;
  return (
    <section class="nbt-stack" aria-label="Result">
      <div class="nbt-bar">
        <span class={`nbt-status nbt-status-${outcome.code ? "failed" : "published"}`}>{outcome.code ?? "OK"}</span>
        <span class="nbt-muted">in {duration(outcome.seconds)}. The model gets:</span>
      </div>
      <Code text={outcome.text} language="text" label="What the model gets" />
      {outcome.advice && <Notice kind="info" text={`For you, not the model: ${outcome.advice}`} />}
      {outcome.traceback && <Code text={outcome.traceback} language="text" label="Traceback" />}
      {outcome.images.map((url) => (
        <img src={url} alt="Returned by the tool" />
      ))}
      {outcome.printed && (
        <>
          <span class="nbt-muted">Printed, and not sent to the model:</span>
          <Code text={outcome.printed} language="text" label="Printed output" />
        </>
      )}
    </section>
  );
}

function ProgressBar({ report: { done, total, message } }: { report: Report }) {
  return (
    <p class="nbt-bar nbt-muted">
      <progress value={total ? done / total : undefined} />
      {done.toLocaleString()}
      {total !== null && ` of ${total.toLocaleString()}`}
      {message && `: ${message}`}
    </p>
  );
}

export function TryIt({ card }: { card: CardData }) {
  const { ask } = useHost();
  const [entry, setEntry] = useState<Entry>(new Map());
  const [run, start] = useTask<Outcome>();
  const root = card.schema;
  const shape = shapeOf(root, root);
  const [approved, setApproved] = useState<string[]>([]);
  const [sent, setSent] = useState({ entry, revision: card.revision, unreadable: [] as FieldError[] });
  const [report, setReport] = useState<Report>();
  const [keeping, setKeeping] = useState(false);
  const [claims, setClaims] = useState<Record<string, string>>({});
  const wanted = new Set(card.injected.filter(({ kind }) => kind === "identity").map(({ text }) => text));
  const invoke = (approved: string[]) => {
    const writer = new Writer(root);
    const text = writer.write(entry, shape, true) ?? "{}";
    setApproved(approved);
    setReport(undefined);
    setKeeping(false);
    setSent({ entry, revision: card.revision, unreadable: writer.errors });
    if (writer.errors.length) start(Promise.reject(new Error("Nothing was run. Correct the fields that are marked.")));
    else start(ask("invoke", { key: card.key, arguments: text, approved, claims }, setReport));
  };
  const isOld = sent.revision !== card.revision;
  const errors = [...sent.unreadable, ...((!isOld && run.value?.fields) || [])];
  const submit = (event: Event) => {
    event.preventDefault();
    if (!run.busy) invoke([]);
  };
  const question = !isOld && run.value?.question;
  // The browser's own validation is off: the point is to see what the tool tells a model that gets it wrong.
  return (
    <form class="nbt-stack" noValidate onSubmit={submit}>
      <Members
        shape={shape}
        root={root}
        entry={entry}
        errors={errors.filter(({ path }) => isUnchanged(sent.entry, entry, path))}
        sensitive={card.sensitive}
        onChange={setEntry}
      />
      {[...wanted].map((claim) => (
        <label class="nbt-bar">
          <span class="nbt-muted">Act as ({claim})</span>
          <input
            type="text"
            value={claims[claim] ?? ""}
            onInput={(event) => setClaims({ ...claims, [claim]: event.currentTarget.value })}
          />
        </label>
      ))}
      {card.action && card.action !== "read" && (
        <Notice kind="info" text={`Its action is \`${card.action}\`, and Run calls it for real.`} />
      )}
      <div class="nbt-bar">
        <button type="submit" class="nbt-button nbt-primary" aria-disabled={run.busy}>
          {run.busy ? "Running…" : "Run"}
        </button>
        {card.examples.map((example, index) => (
          <Button kind="quiet" onClick={() => setEntry(fromJson(example, shape, root))}>
            Fill with example {card.examples.length > 1 && index + 1}
          </Button>
        ))}
      </div>
      <div aria-live="polite">
        {run.error && <Pending progress={run} />}
        {run.busy && report && <ProgressBar report={report} />}
        {run.busy && !report && (
          <p class="nbt-muted nbt-slow">Still running, or waiting for the kernel to finish a cell.</p>
        )}
        {run.value && <Result outcome={run.value} isOld={isOld} />}
      </div>
      {run.value && !isOld && !question && (
        <div>
          <Button onClick={() => setKeeping(!keeping)}>Keep as a test</Button>
        </div>
      )}
      {keeping && (
        <KeepAsTest propose={() => ask("case_of_call", { key: card.key })} onClose={() => setKeeping(false)} />
      )}
      {question && (
        <Notice kind="warning" text="This call needs your approval, for the reason above.">
          <Button onClick={() => invoke([...approved, question])}>Approve and run</Button>
        </Notice>
      )}
    </form>
  );
}
