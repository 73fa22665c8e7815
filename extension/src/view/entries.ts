/** What has been typed into a form, and its way to and from JSON. */
import type { FieldError, Json, Schema } from "../protocol";
import { membersOf, type Shape, shapeOf } from "./schema";

/** Text for a single control, an array for a list, a map for an object, null for None, undefined for "not given". */
export type Entry = undefined | null | string | Entry[] | Map<string, Entry>;
type Path = FieldError["path"];

const NUMBER = /^([+-]?)0*(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i;

/** An untouched entry. A list or an object that must be given starts out present, so that it can be sent empty. */
export function blank(shape: Shape, required: boolean): Entry {
  if (!required || shape.nullable) return undefined;
  if (shape.kind === "object") return new Map();
  if (shape.kind === "list") return [];
  return shape.kind === "boolean" ? "false" : undefined;
}

export function fromJson(value: Json | undefined, shape: Shape, root: Schema): Entry {
  if (value === undefined) return undefined;
  if (value === null && shape.kind !== "json") return shape.default === null ? undefined : null;
  if (shape.kind === "list" && Array.isArray(value)) {
    return value.map((item) => fromJson(item, shapeOf(shape.items, root), root));
  }
  if (shape.kind === "object" && typeof value === "object") {
    const given = new Map(Object.entries(value ?? {}));
    return new Map(membersOf(shape, root).map(({ name, shape }) => [name, fromJson(given.get(name), shape, root)]));
  }
  return ["string", "number"].includes(shape.kind) && typeof value === "string" ? value : JSON.stringify(value);
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** The digits stay as they were typed, because a JavaScript number would round them. */
function numberJson(text: string): string | undefined {
  const [, sign, whole, fraction, exponent] = NUMBER.exec(text.trim()) ?? [];
  if (whole === undefined || !/^[^e]*\d/i.test(text)) return undefined;
  return `${sign === "-" ? "-" : ""}${whole || 0}${fraction ? `.${fraction}` : ""}${exponent ?? ""}`;
}

/** Writes a form's entries as JSON text. What cannot be written as it was meant is in `errors`. */
export class Writer {
  readonly errors: FieldError[] = [];

  constructor(private readonly root: Schema) {}

  /** Undefined for an entry that is to be left out. */
  write(given: Entry, shape: Shape, required: boolean, path: Path = []): string | undefined {
    const entry = given === undefined ? blank(shape, required) : given;
    if (entry === null) return "null";
    if (entry === undefined) return required && shape.nullable ? "null" : undefined;
    if (typeof entry === "string") return this.scalar(entry, shape, path);
    if (Array.isArray(entry)) {
      const item = shapeOf(shape.items, this.root);
      const items = entry.map(
        (each, at) =>
          this.write(each, item, true, [...path, at]) ?? this.refuse([...path, at], "fill it in, or remove it"),
      );
      return `[${items.join(", ")}]`;
    }
    const pairs = membersOf(shape, this.root).flatMap(({ name, shape, required }) => {
      const json = this.write(entry.get(name), shape, required, [...path, name]);
      return json === undefined ? [] : [`${JSON.stringify(name)}: ${json}`];
    });
    return `{${pairs.join(", ")}}`;
  }

  private scalar(text: string, shape: Shape, path: Path): string {
    if (shape.kind === "string") return JSON.stringify(text);
    if (shape.kind === "number") {
      return (
        numberJson(text) ?? this.refuse(path, "this is not a number. Write digits and at most a point, as in 1250.5")
      );
    }
    if (isJson(text)) return text;
    // Plain words go as text, and the tool's own validation says whether that will do.
    return /^\s*[[{"]/.test(text) ? this.refuse(path, "this is not valid JSON") : JSON.stringify(text);
  }

  private refuse(path: Path, message: string): string {
    this.errors.push({ path, message });
    return "null";
  }
}

/** Whether the field at `path` still holds what was sent, and is still in that place. */
export function isUnchanged(sent: Entry, now: Entry, [step, ...rest]: Path): boolean {
  if (sent === now) return true;
  if (step === undefined) return false;
  if (Array.isArray(sent) && Array.isArray(now)) {
    return now.length >= sent.length && isUnchanged(sent[Number(step)], now[Number(step)], rest);
  }
  const member = (entry: Entry) => (entry instanceof Map ? entry.get(String(step)) : undefined);
  return now instanceof Map && isUnchanged(member(sent), member(now), rest);
}

/** The errors at or below one step of their path, with that step removed. */
export function errorsUnder(errors: FieldError[], step: string | number): FieldError[] {
  return errors
    .filter(({ path }) => path.length && String(path[0]) === String(step))
    .map(({ path, message }) => ({ path: path.slice(1), message }));
}
