/** The gallery: every tool of a project, and its agents. Wide, the card is beside the list; narrow, it replaces it. */
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { GalleryData, Row, Subject } from "../protocol";
import { Agents } from "./agents";
import { Card } from "./card";
import { useAnswer, useHost } from "./host";
import { ToolList } from "./list";
import { Button, Code, Notice, Pending, Select, STATUS_LABELS } from "./parts";
import { Playground } from "./playground";

const ANY = "";
const UNDECLARED = "none";
const ACTIONS = ["read", "read_personal", "write_or_delete", "send_external", "execute_code"];

export const FIRST_TOOL = `%%tool --action read
def greet(name: str) -> str:
    """Greet someone.

    Args:
        name: Whom to greet.
    """
    return f"Hello, {name}!"`;
export const LOAD_EXTENSION = "%load_ext notebook_tools";

/** Rows that hold every word of the query; those that match by name come first. */
function search(rows: Row[], query: string): Row[] {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return rows;
  const holds = (text: string) => words.every((word) => text.toLowerCase().includes(word));
  const rank = ({ name }: Row) => (name.toLowerCase() === words.join("_") ? 0 : holds(name) ? 1 : 2);
  return rows.filter((row) => holds(`${row.name} ${row.summary}`)).sort((a, b) => rank(a) - rank(b));
}

function Welcome() {
  const { newTool } = useHost();
  return (
    <div class="nbt-welcome nbt-stack">
      <strong>This project has no tools yet</strong>
      <p>
        Run <code>{LOAD_EXTENSION}</code>, then write a function in a cell that starts with <code>%%tool</code>.
      </p>
      <Code text={FIRST_TOOL} language="python" label="A first tool" />
      {newTool && (
        <div>
          <Button kind="primary" onClick={newTool}>
            New tool cell
          </Button>
        </div>
      )}
    </div>
  );
}

function Selected({ toolKey, revision }: { toolKey: string; revision: string }) {
  const answer = useAnswer("card", { key: toolKey }, revision);
  if (answer.value) return <Card card={answer.value} inGallery />;
  return (
    <div class="nbt-panel">
      <Pending progress={answer} />
    </div>
  );
}

interface Selection {
  key: string;
  open: boolean;
}

interface ToolsProps {
  data: GalleryData;
  selection: Selection | null;
  onSelect: (selection: Selection | null) => void;
  /** Rises when the keyboard is wanted in the search box. */
  summons: number;
}

function Tools({ data, selection, onSelect, summons }: ToolsProps) {
  const [query, setQuery] = useState("");
  const [status, setStatus] = useState(ANY);
  const [action, setAction] = useState(ANY);
  const rows = useMemo(() => {
    const wanted = (row: Row) =>
      (status === ANY || row.status === status) && (action === ANY || (row.action ?? UNDECLARED) === action);
    return search(data.rows.filter(wanted), query);
  }, [data, query, status, action]);
  const selected = data.rows.some((row) => row.key === selection?.key) ? selection : null;
  const empty = data.rows.every((row) => row.status === "stock") && !data.problems.length;
  const open = !!selected?.open;

  // In a narrow gallery the list and the card replace each other, and the focus must not be lost with either.
  const body = useRef<HTMLDivElement>(null);
  const focus = (selector: string) => body.current?.querySelector<HTMLElement>(selector)?.focus();
  const wasOpen = useRef(open);
  useEffect(() => {
    if (open !== wasOpen.current && body.current?.closest(".nbt")?.matches(":focus-within, :hover")) {
      focus(open ? ".nbt-back button" : ".nbt-list");
    }
    wasOpen.current = open;
  }, [open]);
  useEffect(() => {
    const search = body.current?.querySelector("input");
    if (!summons || !search) return;
    search.focus();
    search.select();
  }, [summons]);

  const onSearchKey = ({ key }: KeyboardEvent) => {
    if (key === "ArrowDown") focus(".nbt-list");
    if (key === "Enter" && rows[0]) onSelect({ key: rows[0].key, open: true });
    if (key === "Escape") setQuery("");
  };

  return (
    <div ref={body} class={open ? "nbt-tools nbt-showing-card" : "nbt-tools"}>
      <div class="nbt-filters nbt-bar">
        <input
          class="nbt-grow"
          type="search"
          aria-label="Search tools"
          placeholder="Search tools"
          value={query}
          onInput={(event) => setQuery(event.currentTarget.value)}
          onKeyDown={onSearchKey}
        />
        <Select
          label="Status"
          value={status}
          options={[[ANY, "Any status"], ...Object.entries(STATUS_LABELS)]}
          onChange={setStatus}
        />
        <Select
          label="Action family"
          value={action}
          options={[
            [ANY, "Any action"],
            ...ACTIONS.map((name): [string, string] => [name, name]),
            [UNDECLARED, "Not declared"],
          ]}
          onChange={setAction}
        />
      </div>
      <div class="nbt-results">
        <ToolList
          key={[query, status, action].join()}
          rows={rows}
          selected={selected?.key ?? null}
          onSelect={(key, open) => onSelect({ key, open })}
        />
        <p class="nbt-count nbt-muted" role="status">
          {rows.length ? "" : "Nothing matches: "}
          {rows.length === data.rows.length ? "" : `${rows.length.toLocaleString()} of `}
          {data.rows.length.toLocaleString()} tools in {data.project}
        </p>
      </div>
      <div class="nbt-detail">
        {selected ? (
          <>
            {/* biome-ignore lint/a11y/noStaticElementInteractions: it only hears its button's keys */}
            <div class="nbt-back" onKeyDown={({ key }) => key === "Escape" && onSelect({ ...selected, open: false })}>
              <Button kind="quiet" onClick={() => onSelect({ ...selected, open: false })}>
                ‹ All tools
              </Button>
            </div>
            <Selected key={selected.key} toolKey={selected.key} revision={data.revision} />
          </>
        ) : empty ? (
          <Welcome />
        ) : (
          <p class="nbt-placeholder nbt-muted">Select a tool to see what the model sees.</p>
        )}
      </div>
    </div>
  );
}

export function Gallery({ data, summons = 0 }: { data: GalleryData; summons?: number }) {
  const [tab, setTab] = useState<"Tools" | "Agents" | "Chat">("Tools");
  const [subject, setSubject] = useState<Subject>({ tools: [] });
  const [selection, setSelection] = useState<Selection | null>(null);
  const show = (key: string) => {
    setSelection({ key, open: true });
    setTab("Tools");
  };
  const home = () => {
    setSelection(null);
    setTab("Tools");
  };
  const [answered, setAnswered] = useState(0);
  useLayoutEffect(() => {
    if (summons) home();
    setAnswered(summons);
  }, [summons]);
  const showTab = (name: typeof tab) => {
    setAnswered(0);
    setTab(name);
  };
  return (
    <section class="nbt-gallery" aria-label="Gallery">
      <header>
        <nav class="nbt-crumbs nbt-muted" aria-label="Breadcrumb">
          <button type="button" aria-label="Go to the agents" onClick={() => showTab("Agents")}>
            Agents
          </button>
          {" › "}
          <button type="button" aria-label="Go to the start of the gallery" onClick={home}>
            Gallery
          </button>
          {" ›"}
        </nav>
        <nav class="nbt-tabs" aria-label="Gallery sections">
          {(["Tools", "Agents", "Chat"] as const).map((name) => (
            <button type="button" aria-current={tab === name} onClick={() => showTab(name)}>
              {name}
            </button>
          ))}
        </nav>
        <span class="nbt-project nbt-muted nbt-if-wide" title="Project">
          {data.project}
        </span>
      </header>
      {data.problems.map((text) => (
        <Notice kind="error" text={text} />
      ))}
      {tab === "Tools" && <Tools data={data} selection={selection} onSelect={setSelection} summons={answered} />}
      {tab === "Agents" && <Agents gallery={data} onShowTool={show} />}
      {tab === "Chat" && <Playground gallery={data} subject={subject} onChange={setSubject} />}
    </section>
  );
}
