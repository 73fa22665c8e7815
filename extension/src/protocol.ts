/** What Python sends and accepts. A kernel widget and the server extension speak the same protocol. */

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

export interface Schema {
  type?: string | string[];
  description?: string;
  format?: string;
  pattern?: string;
  default?: Json;
  const?: Json;
  enum?: Json[];
  minimum?: number;
  maximum?: number;
  exclusiveMinimum?: number;
  exclusiveMaximum?: number;
  multipleOf?: number;
  minLength?: number;
  maxLength?: number;
  minItems?: number;
  maxItems?: number;
  writeOnly?: boolean;
  items?: Schema | boolean;
  prefixItems?: Schema[];
  properties?: Record<string, Schema>;
  required?: string[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  $ref?: string;
  $defs?: Record<string, Schema>;
}

export type Status = "draft" | "changed" | "published" | "installed" | "stock" | "superseded" | "unknown";

export interface Row {
  key: string;
  name: string;
  summary: string;
  status: Status;
  action: string | null;
  /** Whose draft it is. */
  notebook?: string | null;
}

export interface GalleryData {
  project: string;
  rows: Row[];
  /** Why a part of the project could not be read. The rest is still listed. */
  problems: string[];
  /** Changes whenever a card in the gallery may have. */
  revision: string;
}

export type SourceKind = "expression" | "text" | "secret" | "env" | "factory" | "identity" | "caller" | "default";

export interface Injected {
  name: string;
  /** Where the value comes from, for people: never a secret, never a large value. */
  shown: string;
  kind: SourceKind;
  /** What the editor starts with. */
  text: string;
}

/** A parameter that has no JSON form and is not injected. */
export interface Unoffered {
  name: string;
  type: string;
  required: boolean;
}

export interface CardData {
  key: string;
  name: string;
  description: string;
  status: Status;
  action: string | null;
  /** Lives in this kernel, so it can be edited and published. */
  live: boolean;
  runnable: boolean;
  /** It can be called from the notebook that the person is in. */
  usable: boolean;
  /** There is a cell to edit it in. */
  editable: boolean;
  discardable: boolean;
  /** It can be taken out of tools.toml. */
  removable: boolean;
  /** Whose tool this is, where that is not plain. */
  note: string;
  /** Changes whenever its answers may have. */
  revision: string | number;
  /** The arguments whose edits are in no cell yet. */
  unsaved: string[];
  /** A model has been asked about it. */
  chatted: boolean;
  schema: Schema;
  examples: Record<string, Json>[];
  /** Every parameter's name, hidden or not, as in the signature. */
  order: string[];
  injected: Injected[];
  unoffered: Unoffered[];
  /** Offered parameters whose names suggest a credential. */
  sensitive: string[];
  warnings: string[];
  /** The action family to declare, if the tool has none. */
  suggestion: string;
  /** Short facts such as the runtime or the package. */
  facts: string[];
  notebook: string | null;
}

export interface ModelView {
  targets: string[];
  strictTargets: string[];
  json: string;
  tokens: number;
  hints: string[];
}

export interface FieldError {
  path: (string | number)[];
  message: string;
}

export interface Outcome {
  code: string | null;
  text: string;
  /** For the author alone. */
  advice: string;
  traceback: string;
  /** Names the call that a guard stopped for approval. Sent back under `approved`, it lets that call alone run. */
  question: string | null;
  images: string[];
  printed: string;
  seconds: number;
  fields: FieldError[];
}

export interface Run {
  id: string;
  started: number;
  prompt: string;
  outcome: string;
  ok: boolean;
  seconds: number;
}

export interface AgentData {
  key: string;
  name: string;
  model: string;
  mission: string;
  where: string;
  /** Null where they are not known. */
  tools: string[] | null;
  /** What it is granted, and is not there. */
  missing: string[];
  runs: Run[];
}

/** What a chat is with. */
export type Subject = { tools: string[] } | { agent: string };

export interface ChatState {
  /** Each answer is a timeline, as HTML. */
  questions: { prompt: string; answers: string[]; answered: boolean }[];
  underWay: null | {
    /** The index of the question, if it is being asked again. */
    again: number | null;
    prompt: string;
    html: string;
    notice?: string;
    /** A tool is running on the thread that hears clicks. */
    holdsKernel?: boolean;
    approval: { question: string; mayLast: boolean } | null;
  };
  model: string;
}

/** What the kernel says unasked, to every view of a widget. */
export interface ChatNews {
  subject: Subject;
  chat: Partial<ChatState>;
}

export interface ProposedCase {
  text: string;
  file: string;
  notes: string[];
}

interface OnChat {
  subject: Subject;
}

interface OnTool {
  key: string;
}

/** Each request, as its arguments and its reply. */
export interface Requests {
  refresh: [object, null];
  card: [OnTool, CardData];
  model_view: [OnTool & { target: string; strict: boolean }, ModelView];
  source: [OnTool, { source: string; diff: string }];
  cell: [OnTool & { purpose: "use" | "edit" }, { code: string; warning: string }];
  begin_editing: [OnTool, null];
  invoke: [OnTool & { arguments: string; approved: string[]; claims: Record<string, string> }, Outcome];
  inject: [OnTool & { name: string; kind: SourceKind; text: string }, null];
  reveal: [OnTool & { name: string }, null];
  /** `code` is a new first line for the cell with the body `cell`; with no such cell, it is a cell of its own. */
  lasting_code: [OnTool, { code: string; cell: string | null; note: string }];
  publish: [OnTool & { replace: boolean }, string];
  discard: [OnTool & { notebook: string | null }, null];
  unpublish: [OnTool, null];
  agents: [object, { agents: AgentData[]; problems: string[] }];
  models: [object, { groups: Record<string, string[]>; first: string; advice: string }];
  chat: [OnChat, ChatState];
  chat_ask: [OnChat & { model: string; prompt: string; again: number | null }, null];
  chat_stop: [OnChat, null];
  chat_decide: [OnChat & { answer: "once" | "always" | "refuse" }, null];
  chat_clear: [OnChat, ChatState];
  chat_text: [OnChat, string];
  case_of_chat: [OnChat & { index: number }, ProposedCase];
  case_of_call: [OnTool, ProposedCase];
  keep_case: [{ text: string }, string];
  timeline: [{ run: string }, string];
}

/** What a tool has said with `ctx.progress`. */
export interface Report {
  done: number;
  total: number | null;
  message: string | null;
}

export type Ask = <Op extends keyof Requests>(
  op: Op,
  args: Requests[Op][0],
  onUpdate?: (update: never) => void,
) => Promise<Requests[Op][1]>;

/** What JupyterLab can do for the view. Other notebook front ends have none of it. */
export interface Editing {
  insertCell: (text: string, kind?: "code" | "raw") => Promise<void>;
  newTool: () => void;
  /** Interrupt the kernel of the notebook that shows this element. */
  interrupt: (element: Element) => Promise<void> | undefined;
  /** Replace the `%%tool` line of the cell that has this body. */
  rewriteCell: (body: string, line: string) => Promise<void>;
  goToCell: (key: string) => Promise<void>;
}

/** All that the view needs from the place where it is shown. */
export interface Host extends Partial<Editing> {
  ask: Ask;
  /** What to say when a reply is slow. */
  waiting: string;
  /** Only where there is a kernel. Gives the function that ends the subscription. */
  subscribe?: (listener: (news: ChatNews) => void) => () => void;
  /** Why nothing will answer any more, if that is so. */
  stopped?: string;
}

/** Sent to the window when the project has changed, so that the widgets on the page look again. */
export const PROJECT_CHANGED = "notebook-tools:changed";
/** ipywidgets gives this class to a view whose kernel is gone. */
export const DISCONNECTED = "jupyter-widgets-disconnected";

declare global {
  interface Window {
    /** Set by the JupyterLab extension, for the widgets on its page. */
    notebookToolsEditing?: Editing;
  }
}
