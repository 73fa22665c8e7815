/** The Agents tab: each agent, the tools that it may reach, and its recent runs. */
import { useState } from "preact/hooks";
import type { AgentData, GalleryData, Run } from "../protocol";
import { useAnswer } from "./host";
import { Button, Code, duration, Notice, Pending, Timeline } from "./parts";

const FIRST_AGENT = `from notebook_tools import Agent

analyst = Agent(name="analyst", model="provider:model", tools=[greet])`;
const TOOLS_SHOWN = 24;

function StoredRun({ run }: { run: Run }) {
  const answer = useAnswer("timeline", { run: run.id });
  return answer.value ? <Timeline html={answer.value} /> : <Pending progress={answer} />;
}

function RecentRun({ run }: { run: Run }) {
  const [open, setOpen] = useState(false);
  const when = new Date(run.started * 1000).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
  return (
    <details class="nbt-run" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <span class="nbt-prompt">{run.prompt}</span>
        <span class={`nbt-status nbt-status-${run.ok ? "published" : "failed"}`}>{run.outcome}</span>
        <span class="nbt-muted">
          {duration(run.seconds)} · {when}
        </span>
      </summary>
      {open && <StoredRun run={run} />}
    </details>
  );
}

interface AgentsProps {
  gallery: GalleryData;
  onShowTool: (key: string) => void;
}

function Agent({ agent, gallery, onShowTool }: AgentsProps & { agent: AgentData }) {
  const [all, setAll] = useState(false);
  const reach = agent.tools ?? [];
  const tools = all ? reach : reach.slice(0, TOOLS_SHOWN);
  const keys = new Map(gallery.rows.flatMap(({ name, key }) => [[name, key] as const, [key, key] as const]).reverse());
  const chip = (name: string, key = keys.get(name)) =>
    key ? (
      <button type="button" class="nbt-chip" onClick={() => onShowTool(key)}>
        <b>{name}</b>
      </button>
    ) : (
      <span class="nbt-chip">{name}</span>
    );
  return (
    <section class="nbt-agent nbt-stack" aria-label={`Agent ${agent.name}`}>
      <header class="nbt-bar">
        <strong class="nbt-name">{agent.name}</strong>
        <span class="nbt-muted">{[agent.model, agent.where].filter(Boolean).join(" · ")}</span>
      </header>
      {agent.mission && <p class="nbt-description">{agent.mission}</p>}
      <dl class="nbt-signature">
        <dt>May reach</dt>
        <dd class="nbt-reach">
          {tools.map((name) => chip(name))}
          {!tools.length && <span class="nbt-muted">{agent.tools ? "no tools" : "not known here"}</span>}
          {tools.length < reach.length && (
            <Button kind="quiet" onClick={() => setAll(true)}>
              Show all {reach.length}
            </Button>
          )}
        </dd>
        {agent.missing.length > 0 && (
          <>
            <dt>Not found</dt>
            <dd class="nbt-missing nbt-field-error">{agent.missing.join(", ")}</dd>
          </>
        )}
        <dt>Recent runs</dt>
        <dd>
          {agent.runs.map((run) => (
            <RecentRun key={run.id} run={run} />
          ))}
          {!agent.runs.length && <span class="nbt-muted">none yet</span>}
        </dd>
      </dl>
    </section>
  );
}

export function Agents(props: AgentsProps) {
  const answer = useAnswer("agents", {}, props.gallery.revision);
  const agents = answer.value?.agents;
  return (
    <div class="nbt-agents">
      <Pending progress={answer} />
      {answer.value?.problems.map((text) => (
        <Notice kind="error" text={text} />
      ))}
      {agents?.map((agent) => (
        <Agent key={agent.key} agent={agent} {...props} />
      ))}
      {agents?.length === 0 && (
        <div class="nbt-welcome nbt-stack">
          <strong>This project has no agents yet</strong>
          <p>
            Make one in a cell, or declare one under <code>[[agents]]</code> in tools.toml.
          </p>
          <Code text={FIRST_AGENT} language="python" label="A first agent" />
        </div>
      )}
    </div>
  );
}
