/** The fields of a form, built from a schema. */
import type { FieldError, Schema } from "../protocol";
import { blank, type Entry, errorsUnder } from "./entries";
import { useUniqueId } from "./host";
import { Button } from "./parts";
import { limitsOf, membersOf, type Shape, shapeOf, typeText, valueText } from "./schema";

interface ValueProps {
  shape: Shape;
  root: Schema;
  entry: Entry;
  errors: FieldError[];
  onChange: (entry: Entry) => void;
}

interface FieldProps extends ValueProps {
  name: string;
  required: boolean;
  sensitive?: boolean;
  onRemove?: () => void;
}

export function Members({ shape, root, entry, errors, onChange, sensitive }: ValueProps & { sensitive?: string[] }) {
  const entries = entry instanceof Map ? entry : new Map<string, Entry>();
  return (
    <>
      {membersOf(shape, root).map((member) => (
        <Field
          {...member}
          key={member.name}
          root={root}
          sensitive={sensitive?.includes(member.name)}
          entry={entries.get(member.name)}
          errors={errorsUnder(errors, member.name)}
          onChange={(value) => onChange(new Map(entries).set(member.name, value))}
        />
      ))}
    </>
  );
}

function Items({ name, shape, root, entry, errors, onChange }: FieldProps) {
  const items = Array.isArray(entry) ? entry : [];
  const item = shapeOf(shape.items, root);
  const remove = (index: number) => onChange(items.filter((_, at) => at !== index));
  return (
    <>
      {items.map((value, index) => (
        <Field
          name={`${name}[${index}]`}
          required
          shape={item}
          root={root}
          entry={value}
          errors={errorsUnder(errors, index)}
          onChange={(changed) => onChange(items.map((old, at) => (at === index ? changed : old)))}
          onRemove={() => remove(index)}
        />
      ))}
      {items.length < (shape.maxItems ?? Infinity) && (
        <Button kind="quiet" repeats label={`Add item to ${name}`} onClick={() => onChange([...items, undefined])}>
          + Add item
        </Button>
      )}
    </>
  );
}

/** An optional object opens on request, which also keeps a recursive schema finite. */
function Group(props: FieldProps) {
  const { name, shape, entry, required, onChange } = props;
  const optional = blank(shape, required) === undefined;
  const open = !optional || (entry !== undefined && entry !== null);
  const list = shape.kind === "list";
  return (
    <>
      {list ? <Items {...props} /> : open && <Members {...props} sensitive={[]} />}
      {optional && (list ? Array.isArray(entry) && !entry.length : true) && (
        <Button kind="quiet" onClick={() => onChange(open ? undefined : new Map())}>
          {open ? `Leave out ${name}` : `+ Fill in ${name}`}
        </Button>
      )}
    </>
  );
}

const EXAMPLES: Record<string, string> = { date: "YYYY-MM-DD", time: "hh:mm", "date-time": "YYYY-MM-DDThh:mm:ssZ" };

/** Every box takes text: a browser's own boxes for numbers and dates drop or rewrite what they cannot read. */
function Control({ id, shape, entry, errors, required, sensitive, onChange }: FieldProps & { id: string }) {
  const text = typeof entry === "string" ? entry : "";
  const fallback = shape.default === undefined || shape.default === null ? "" : valueText(shape.default);
  const common = { id, "aria-invalid": errors.length > 0, "aria-describedby": `${id}-help`, "aria-required": required };
  const onInput = ({ currentTarget }: { currentTarget: { value: string } }) =>
    onChange(currentTarget.value || undefined);
  const chosen = entry === null ? "None" : entry === "" ? "empty text" : "";
  const typed = { ...common, value: text, onInput };

  if (shape.kind === "boolean" && !shape.nullable && (required || shape.default !== undefined)) {
    const checked = (text || fallback) === "true";
    return <input {...common} type="checkbox" checked={checked} onChange={() => onChange(String(!checked))} />;
  }
  if (shape.kind === "boolean" || shape.kind === "choice") {
    return (
      <select {...typed}>
        <option value="">
          {chosen ? chosen : fallback ? `${fallback} (default)` : required ? "Choose…" : "Not given"}
        </option>
        {(shape.enum ?? [true, false]).map((option) => (
          <option value={JSON.stringify(option)}>{valueText(option)}</option>
        ))}
      </select>
    );
  }
  const example = shape.kind === "json" ? "JSON" : EXAMPLES[shape.format ?? ""];
  const box = { ...typed, spellcheck: false, autocomplete: "off", placeholder: chosen || fallback || example };
  if (sensitive || shape.format === "password") return <input {...box} type="password" />;
  if (shape.kind === "number" || (example && shape.kind === "string")) return <input {...box} type="text" />;
  // A text area, so that pasted code keeps its lines. Enter still runs the form; Shift+Enter starts a line.
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    (event.target as HTMLTextAreaElement).form?.requestSubmit();
  };
  const rows = Math.min(text.split("\n").length, 10);
  return <textarea {...box} rows={rows} onKeyDown={onKeyDown} />;
}

/** An empty box leaves its argument out, so None and the empty text have buttons. */
function SpecialValues({ name, shape, entry, required, onChange }: FieldProps) {
  const choices: [string, Entry][] = [];
  if (shape.nullable && !required && shape.default !== null) choices.push(["None", null]);
  if (shape.kind === "string" && !shape.format && !shape.minLength && shape.default !== "") choices.push(["empty", ""]);
  return choices.map(([label, value]) => (
    <Button
      kind="quiet"
      label={`Send ${label} for ${name}`}
      pressed={entry === value}
      onClick={() => onChange(entry === value ? undefined : value)}
    >
      Send {label}
    </Button>
  ));
}

function Field(props: FieldProps) {
  const { name, shape, root, required, errors, onRemove } = props;
  const id = useUniqueId();
  const grouped = shape.kind === "object" || shape.kind === "list";
  const typeIsPlain = !["number", "json"].includes(shape.kind) && !shape.format;
  const help = [shape.description, typeIsPlain ? "" : typeText(shape, root), ...limitsOf(shape)].filter(Boolean);
  const shown = grouped ? errors.filter(({ path }) => !path.length) : errors;
  return (
    <div class={onRemove ? "nbt-field nbt-item" : "nbt-field"}>
      <label for={id} id={`${id}-label`}>
        {name}
        {required && !onRemove && <span class="nbt-required" title="Required" aria-hidden="true" />}
      </label>
      <div class="nbt-control">
        {grouped ? (
          <fieldset id={id} aria-labelledby={`${id}-label`} aria-describedby={`${id}-help`}>
            <Group {...props} />
          </fieldset>
        ) : (
          <Control {...props} id={id} />
        )}
        <SpecialValues {...props} />
        <div id={`${id}-help`} class="nbt-help">
          {shown.map(({ path, message }) => (
            <div class="nbt-field-error">{path.length ? `${path.join(".")}: ${message}` : message}</div>
          ))}
          {help.join(" · ")}
        </div>
      </div>
      {onRemove && (
        <Button kind="quiet" label={`Remove ${name}`} onClick={onRemove}>
          ×
        </Button>
      )}
    </div>
  );
}
