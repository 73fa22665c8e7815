/** "What the model sees": the filtered schema as a table or as a provider's JSON, with hints. */
import { useState } from "preact/hooks";
import type { CardData, Schema } from "../protocol";
import { useAnswer } from "./host";
import { Code, Pending, Prose, Select } from "./parts";
import { limitsOf, type Member, membersOf, type Shape, shapeOf, typeText, valueText } from "./schema";

const TABLE = "table";

/** Each member followed by its own members, except where a reference could recur for ever. */
function flatten(schema: Schema, root: Schema, prefix = "", seen: string[] = []): Member[] {
  return membersOf(schema, root).flatMap((member) => {
    const name = prefix + member.name;
    const listed = member.shape.kind === "list";
    const inner = listed ? shapeOf(member.shape.items, root) : member.shape;
    if (inner.$ref && seen.includes(inner.$ref)) return [{ ...member, name }];
    const below = flatten(inner, root, `${name}${listed ? "[]" : ""}.`, [...seen, inner.$ref ?? ""]);
    return [{ ...member, name }, ...below];
  });
}

function details(shape: Shape, root: Schema): string {
  const choices = shape.enum ?? (shape.kind === "list" ? shapeOf(shape.items, root).enum : undefined);
  return [...(choices ? [`one of ${choices.map(valueText).join(", ")}`] : []), ...limitsOf(shape)].join("; ");
}

function SchemaTable({ root }: { root: Schema }) {
  const members = flatten(root, root);
  if (!members.length) return <p class="nbt-muted">The model gives this tool no arguments.</p>;
  return (
    <table class="nbt-table" aria-label="Parameters that the model sees">
      <thead>
        <tr>
          <th>Parameter</th>
          <th>Type</th>
          <th>Default</th>
          <th>Description</th>
        </tr>
      </thead>
      <tbody>
        {members.map(({ name, shape, required }) => (
          <tr>
            <th scope="row">{name}</th>
            <td>{typeText(shape, root)}</td>
            <td class="nbt-muted">
              {shape.default !== undefined ? (
                <code>{JSON.stringify(shape.default)}</code>
              ) : required ? (
                "required"
              ) : (
                "optional"
              )}
            </td>
            <td>
              <Prose text={shape.description ?? ""} />
              <div class="nbt-muted">{details(shape, root)}</div>
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export function ModelSees({ card }: { card: CardData }) {
  const [target, setTarget] = useState(TABLE);
  const [strict, setStrict] = useState(false);
  const table = target === TABLE;
  const answer = useAnswer("model_view", { key: card.key, target: table ? "" : target, strict }, card);
  const view = answer.value;
  const formats = (view?.targets ?? []).map((name): [string, string] => [name, `JSON for ${name}`]);
  return (
    <div class="nbt-stack">
      <div class="nbt-bar">
        <Select label="Format" value={target} options={[[TABLE, "Table"], ...formats]} onChange={setTarget} />
        {view?.strictTargets.includes(target) && (
          <label>
            <input type="checkbox" checked={strict} onChange={() => setStrict(!strict)} /> Strict mode
          </label>
        )}
        {!!view?.tokens && <span class="nbt-muted nbt-end">about {view.tokens.toLocaleString()} tokens a request</span>}
      </div>
      {table ? (
        <SchemaTable root={card.schema} />
      ) : (
        view?.json && <Code text={view.json} language="json" label={`JSON for ${target}`} />
      )}
      <Pending progress={answer} />
      {!!view?.hints.length && (
        <ul class="nbt-hints" aria-label="Hints">
          {view.hints.map((hint) => (
            <li>
              <Prose text={hint} />
            </li>
          ))}
        </ul>
      )}
    </div>
  );
}
