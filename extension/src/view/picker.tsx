/** The choice of a model, among those that are set up. */
import { useEffect, useState } from "preact/hooks";
import { useAnswer } from "./host";
import { Button, Notice, Pending } from "./parts";

const ANOTHER = "another";

export function ModelPicker({ model, onChange }: { model: string; onChange: (model: string) => void }) {
  const [looks, setLooks] = useState(0);
  const [typing, setTyping] = useState(false);
  const answer = useAnswer("models", {}, looks);
  const { groups = {}, first = "", advice = "" } = answer.value ?? {};
  useEffect(() => {
    if (!model && first) onChange(first);
  }, [first]);
  const choose = (name: string) => {
    setTyping(name === ANOTHER);
    onChange(name === ANOTHER ? "" : name);
  };
  const unlisted = !typing && !Object.values(groups).flat().includes(model);
  return (
    <>
      <div class="nbt-bar">
        <select
          aria-label="Model"
          value={typing ? ANOTHER : model}
          onChange={(event) => choose(event.currentTarget.value)}
        >
          {unlisted && <option value={model}>{model || "Choose a model…"}</option>}
          {Object.entries(groups).map(([group, names]) => (
            <optgroup label={group}>
              {names.map((name) => (
                <option value={name}>{name}</option>
              ))}
            </optgroup>
          ))}
          <option value={ANOTHER}>Another model…</option>
        </select>
        {typing && (
          <input
            type="text"
            aria-label="Name of the model"
            placeholder="provider:name"
            value={model}
            onInput={(event) => onChange(event.currentTarget.value.trim())}
          />
        )}
        <span class="nbt-muted nbt-grow">Nothing is sent until you ask. Hidden arguments never are.</span>
      </div>
      <Pending progress={answer} />
      {advice && !model && (
        <Notice kind="info" text={advice}>
          <Button onClick={() => setLooks(looks + 1)}>Look again</Button>
        </Notice>
      )}
    </>
  );
}
