/** What has been typed into a form, and its way to and from JSON. */
import type { FieldError, Json, Schema } from "../protocol";
import { membersOf, type Shape, shapeOf } from "./schema";

/** Text for a single control, an array for a list, a map for an object, and undefined for "not given". */
export type Entry = undefined | string | Entry[] | Map<string, Entry>;

/** An untouched entry. What must be given starts out present, so that an empty text or list can be sent. */
export function blank(shape: Shape, required: boolean): Entry {
  if (!required || shape.nullable) return undefined;
  if (shape.kind === "object") return new Map();
  if (shape.kind === "list") return [];
  return shape.kind === "boolean" ? "false" : undefined;
}

export function fromJson(value: Json | undefined, shape: Shape, root: Schema): Entry {
  if (value === undefined || (value === null && shape.kind !== "json")) return undefined;
  if (shape.kind === "list" && Array.isArray(value)) {
    return value.map((item) => fromJson(item, shapeOf(shape.items, root), root));
  }
  if (shape.kind === "object" && typeof value === "object") {
    const given = new Map(Object.entries(value ?? {}));
    return new Map(membersOf(shape, root).map(({ name, shape }) => [name, fromJson(given.get(name), shape, root)]));
  }
  return shape.kind === "string" && typeof value === "string" ? value : JSON.stringify(value);
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

function scalarJson(text: string, shape: Shape): string {
  if (shape.kind === "string") return JSON.stringify(text);
  // Typed digits are sent as they are, because a JavaScript number would round a 64-bit id.
  if (isJson(text)) return text;
  if (shape.kind === "number" && Number.isFinite(Number(text))) return String(Number(text));
  // Anything else goes as text, and the tool's own validation says whether that will do.
  return JSON.stringify(text);
}

/** The JSON text of an entry, or undefined if it is to be left out. */
export function toJson(given: Entry, shape: Shape, required: boolean, root: Schema): string | undefined {
  const entry = given ?? blank(shape, required);
  if (entry === undefined) return required && shape.nullable ? "null" : undefined;
  if (typeof entry === "string") return scalarJson(entry, shape);
  if (Array.isArray(entry)) {
    const item = shapeOf(shape.items, root);
    const empty = item.kind === "string" ? '""' : "null";
    return `[${entry.map((each) => toJson(each, item, true, root) ?? empty).join(", ")}]`;
  }
  const pairs = membersOf(shape, root).flatMap(({ name, shape, required }) => {
    const json = toJson(entry.get(name), shape, required, root);
    return json === undefined ? [] : [`${JSON.stringify(name)}: ${json}`];
  });
  return `{${pairs.join(", ")}}`;
}

/** The errors at or below one step of their path, with that step removed. */
export function errorsUnder(errors: FieldError[], step: string | number): FieldError[] {
  return errors
    .filter(({ path }) => path.length && String(path[0]) === String(step))
    .map(({ path, message }) => ({ path: path.slice(1), message }));
}
