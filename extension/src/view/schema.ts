/** Reads a JSON Schema for display and for building a form. */
import type { Json, Schema } from "../protocol";

export type Kind = "choice" | "boolean" | "number" | "string" | "list" | "object" | "json";

/** A schema with its reference followed and `null` taken out of its alternatives. */
export interface Shape extends Schema {
  kind: Kind;
  nullable: boolean;
}

export interface Member {
  name: string;
  shape: Shape;
  required: boolean;
}

const typesOf = (schema: Schema) => [schema.type ?? []].flat();

function follow(schema: Schema, root: Schema): Schema {
  if (!schema.$ref) return schema;
  const target = schema.$ref === "#" ? root : root.$defs?.[schema.$ref.replace("#/$defs/", "")];
  return { ...target, ...schema };
}

function kindOf(schema: Schema): Kind {
  if (schema.enum) return "choice";
  if (schema.type === "integer" || schema.type === "number") return "number";
  if (schema.type === "boolean" || schema.type === "string") return schema.type;
  if (schema.type === "array" && !schema.prefixItems) return "list";
  if (schema.type === "object" && Object.keys(schema.properties ?? {}).length) return "object";
  return "json";
}

export function shapeOf(given: Schema | boolean | undefined, root: Schema): Shape {
  const { anyOf, oneOf, ...own } = follow(typeof given === "object" ? given : {}, root);
  const alternatives = anyOf ?? oneOf ?? [];
  const others = alternatives.filter((option) => option.type !== "null");
  const schema: Schema = others.length === 1 && others[0] ? { ...follow(others[0], root), ...own } : own;
  if (others.length > 1) schema.anyOf = others;
  if (schema.const !== undefined) schema.enum = [schema.const];
  const types = typesOf(schema).filter((type) => type !== "null");
  const nullable = others.length < alternatives.length || types.length < typesOf(schema).length;
  schema.type = types.length === 1 ? types[0] : types;
  return { ...schema, kind: kindOf(schema), nullable };
}

export function membersOf(schema: Schema, root: Schema): Member[] {
  return Object.entries(schema.properties ?? {}).map(([name, member]) => ({
    name,
    shape: shapeOf(member, root),
    required: schema.required?.includes(name) ?? false,
  }));
}

/** A type in a few words: "integer", "list of date", "Node or null". */
export function typeText(shape: Shape, root: Schema): string {
  const inner = (schema: Schema | boolean | undefined) => typeText(shapeOf(schema, root), root);
  let text: string;
  if (shape.$ref) text = shape.$ref.replace("#/$defs/", "");
  else if (shape.enum) text = "enum";
  else if (shape.anyOf) text = shape.anyOf.map(inner).join(" or ");
  else if (shape.prefixItems) text = `[${shape.prefixItems.map(inner).join(", ")}]`;
  else if (shape.kind === "list") text = `list of ${inner(shape.items)}`.replace(/ of any$/, "");
  else text = shape.format ?? (typesOf(shape).join(" or ") || "any");
  return shape.nullable ? `${text} or null` : text;
}

export const valueText = (value: Json) => (typeof value === "string" && value ? value : JSON.stringify(value));

function range(low: number | undefined, high: number | undefined, unit = ""): string | undefined {
  if (low !== undefined && high !== undefined) return `${low} to ${high}${unit}`;
  if (low !== undefined) return `at least ${low}${unit}`;
  return high === undefined ? undefined : `at most ${high}${unit}`;
}

/** The limits on a value, each in a few words. */
export function limitsOf(shape: Shape): string[] {
  const limits = [
    range(shape.minimum, shape.maximum),
    shape.exclusiveMinimum !== undefined && `above ${shape.exclusiveMinimum}`,
    shape.exclusiveMaximum !== undefined && `below ${shape.exclusiveMaximum}`,
    shape.multipleOf !== undefined && `in steps of ${shape.multipleOf}`,
    range(shape.minLength, shape.maxLength, " characters"),
    !shape.prefixItems && range(shape.minItems, shape.maxItems, " items"),
    shape.pattern && `matching ${shape.pattern}`,
  ];
  return limits.filter((limit) => typeof limit === "string");
}
