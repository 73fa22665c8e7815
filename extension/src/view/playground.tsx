/** The gallery's Chat tab: choose an agent or some tools, and talk. */
import type { GalleryData, Subject } from "../protocol";
import { Chat } from "./chat";
import { useAnswer, useHost } from "./host";
import { Button, Select } from "./parts";

interface Props {
  gallery: GalleryData;
  subject: Subject;
  onChange: (subject: Subject) => void;
}

export function Playground({ gallery, subject, onChange }: Props) {
  const { subscribe, insertCell } = useHost();
  const agents = useAnswer("agents", {}, gallery.revision).value?.agents.filter(({ tools }) => tools) ?? [];
  if (!subscribe) {
    return (
      <div class="nbt-welcome nbt-stack">
        <p>A chat runs tools, so it needs a kernel. Open the gallery in a notebook.</p>
        <div>
          <Button onClick={() => insertCell?.("from notebook_tools import Gallery\n\nGallery()")}>
            Insert the gallery
          </Button>
        </div>
      </div>
    );
  }
  const tools = "tools" in subject ? subject.tools : null;
  const others = gallery.rows.filter(({ key }) => !tools?.includes(key));
  return (
    <div class="nbt-agents nbt-panel nbt-stack">
      <div class="nbt-bar">
        <Select
          label="Talk to"
          value={"agent" in subject ? subject.agent : ""}
          options={[["", "A model with these tools:"], ...agents.map(({ key, name }): [string, string] => [key, name])]}
          onChange={(agent) => onChange(agent ? { agent } : { tools: [] })}
        />
        {tools?.map((key) => (
          <Button label={`Remove ${key}`} onClick={() => onChange({ tools: tools.filter((each) => each !== key) })}>
            {key} ×
          </Button>
        ))}
        {tools && (
          <Select
            label="Add a tool"
            value=""
            options={[["", "Add a tool…"], ...others.map(({ key }): [string, string] => [key, key])]}
            onChange={(key) => key && onChange({ tools: [...tools, key] })}
          />
        )}
      </div>
      {tools?.length !== 0 && <Chat key={JSON.stringify(subject)} subject={subject} />}
    </div>
  );
}
