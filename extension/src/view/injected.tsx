/** "Injected arguments": hide a parameter from the model, say where its value comes from, or reveal it again. */
import { useEffect, useRef, useState } from "preact/hooks";
import type { CardData, Injected, SourceKind } from "../protocol";
import { useAnswer, useHost, useTask } from "./host";
import { Button, Code, Notice, Pending, Select } from "./parts";
import { membersOf } from "./schema";

/** For each source of a value: its name, and the placeholder of its text box if it has one. */
const SOURCES: Record<SourceKind, [string, string?]> = {
  expression: ["Python value", 'a variable, or 10, "eu", [1, 2]'],
  text: ["Text", "read as the parameter's type"],
  secret: ["Secret text", "never shown or saved"],
  env: ["Environment variable", "NAME_OF_VARIABLE"],
  factory: ["Factory function", "a function in this notebook"],
  identity: ["Who is calling", "the claim: sub, email…"],
  caller: ["Given by the calling code"],
  default: ["The function's default"],
};

interface Parameter extends Injected {
  hidden: boolean;
}

function parametersOf(card: CardData): Parameter[] {
  const offered = membersOf(card.schema, card.schema).map(({ name, required, shape }): Parameter => {
    const kind = card.sensitive.includes(name) ? "secret" : shape.kind === "string" ? "text" : "expression";
    return { name, hidden: false, shown: "given by the model", kind: required ? kind : "default", text: "" };
  });
  const unoffered = card.unoffered.map(({ name, type, required }): Parameter => {
    const shown = `${type} has no JSON form${required ? ", so it must be hidden" : "; its default is used"}`;
    return { name, hidden: false, shown, kind: "expression", text: name };
  });
  const hidden = card.injected.map((argument) => ({ ...argument, hidden: true }));
  const place = ({ name }: Parameter) => card.order.indexOf(name);
  return [...offered, ...unoffered, ...hidden].sort((a, b) => place(a) - place(b));
}

interface EditorProps {
  parameter: Parameter;
  onApply: (kind: SourceKind, text: string) => void;
  onCancel: () => void;
}

function Editor({ parameter, onApply, onCancel }: EditorProps) {
  const [kind, setKind] = useState(parameter.kind);
  const [text, setText] = useState(parameter.text);
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => (form.current?.querySelector("input") ?? form.current?.querySelector("select"))?.focus(), []);
  const placeholder = SOURCES[kind][1];
  const options = Object.entries(SOURCES).map(([key, [label]]): [SourceKind, string] => [key as SourceKind, label]);
  const choose = (chosen: SourceKind) => {
    if (kind === "secret") setText("");
    setKind(chosen);
  };
  const submit = (event: Event) => {
    event.preventDefault();
    onApply(kind, text);
  };
  return (
    <form ref={form} class="nbt-bar" onSubmit={submit} onKeyDown={(event) => event.key === "Escape" && onCancel()}>
      <Select label={`Source of ${parameter.name}`} value={kind} options={options} onChange={choose} />
      {placeholder && (
        <input
          class="nbt-grow"
          {...(kind === "secret" ? { type: "password" } : { type: "text" })}
          aria-label={`Value of ${parameter.name}`}
          autocomplete="off"
          spellcheck={false}
          placeholder={placeholder}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
      )}
      <button type="submit" class="nbt-button nbt-primary">
        Apply
      </button>
      <Button kind="quiet" onClick={onCancel}>
        Cancel
      </Button>
    </form>
  );
}

interface RowProps {
  card: CardData;
  parameter: Parameter;
  start: (work: Promise<null>) => Promise<boolean>;
}

function ParameterRow({ card: { key, live }, parameter, start }: RowProps) {
  const { ask } = useHost();
  const { name, hidden } = parameter;
  const [editing, setEditing] = useState(false);
  const row = useRef<HTMLLIElement>(null);
  const close = () => {
    setEditing(false);
    requestAnimationFrame(() => row.current?.querySelector("button")?.focus());
  };
  const apply = async (kind: SourceKind, text: string) => {
    if (await start(ask("inject", { key, name, kind, text }))) close();
  };
  const reveal = () => start(ask("reveal", { key, name })).then(close);
  return (
    <li ref={row}>
      <code>{name}</code>
      {editing ? (
        <Editor parameter={parameter} onApply={apply} onCancel={close} />
      ) : (
        <div class="nbt-bar">
          {hidden && <span class="nbt-status nbt-status-hidden">Hidden</span>}
          <span class={hidden ? "nbt-grow nbt-value" : "nbt-grow nbt-muted"}>{parameter.shown}</span>
          {live && (
            <Button label={`${hidden ? "Edit" : "Hide"} ${name}`} onClick={() => setEditing(true)}>
              {hidden ? "Edit" : "Hide"}
            </Button>
          )}
          {live && hidden && (
            <Button label={`Reveal ${name}`} onClick={reveal}>
              Reveal
            </Button>
          )}
        </div>
      )}
    </li>
  );
}

export function InjectedArguments({ card }: { card: CardData }) {
  const [edit, start] = useTask<null>();
  const parameters = parametersOf(card);
  if (!parameters.length) return <p class="nbt-muted">This tool has no parameters.</p>;
  return (
    <div class="nbt-stack">
      <ul class="nbt-parameters" aria-label="Parameters">
        {parameters.map((parameter) => (
          <ParameterRow key={parameter.name} card={card} parameter={parameter} start={start} />
        ))}
      </ul>
      <Pending progress={edit} />
    </div>
  );
}

/** Shown for as long as the card's edits differ from what the notebook's code would give. */
export function UnsavedEdits({ card }: { card: CardData }) {
  const { insertCell, rewriteCell } = useHost();
  const answer = useAnswer("lasting_code", { key: card.key }, card.revision);
  const [writing, start] = useTask<string>();
  if (!answer.value) return <Pending progress={answer} />;
  const { code, cell, note } = answer.value;
  const write = async () => {
    await (cell === null ? insertCell?.(code) : rewriteCell?.(cell, code));
    return code;
  };
  if (writing.value === code) {
    return (
      <Notice kind="success" text={`The notebook has these edits now, and keeps them once it is saved. ${note}`} />
    );
  }
  const names = card.unsaved.map((name) => `\`${name}\``).join(", ");
  const place = cell === null ? "put this in a later cell" : "start the cell with this line";
  return (
    <>
      <Notice kind="warning" text={`A restart will undo what you changed in ${names}. To keep it, ${place}. ${note}`}>
        {insertCell && (
          <Button onClick={() => start(write())}>{cell === null ? "Insert cell" : "Write it into the cell"}</Button>
        )}
      </Notice>
      <Code text={code} language="python" label="Code that makes the edit last" />
      <Pending progress={writing} />
    </>
  );
}
