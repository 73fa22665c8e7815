/** Small pieces that several screens share. */
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Status } from "../protocol";
import { highlight, type Language } from "./highlight";
import { type Progress, useHost } from "./host";

export const STATUS_LABELS: Partial<Record<Status, string>> = {
  draft: "Draft",
  changed: "Changed",
  published: "Published",
  installed: "Installed",
  stock: "Stock",
};

const LONG_LABELS: Partial<Record<Status, string>> = {
  changed: "Changed since publishing",
  superseded: "Published, newer elsewhere",
  unknown: "Status unknown",
};

export function StatusBadge({ status, long }: { status: Status; long?: boolean }) {
  const label = (long && LONG_LABELS[status]) || (STATUS_LABELS[status] ?? "Unknown");
  return <span class={`nbt-status nbt-status-${status}`}>{label}</span>;
}

export function ActionBadge({ action }: { action: string | null }) {
  if (!action) return null;
  const sensitive = action !== "read";
  return (
    <span class="nbt-action" title={sensitive ? "Action family: an agent must ask first" : "Action family"}>
      {action}
    </span>
  );
}

/** Text in which `backticks` mark code, as in docstrings and in our own messages. */
export function Prose({ text }: { text: string }) {
  return <>{text.split(/`+([^`\n]+)`+/).map((part, index) => (index % 2 ? <code>{part}</code> : part))}</>;
}

export function Notice({ kind, text, children }: { kind: string; text: string; children?: ComponentChildren }) {
  return (
    <div class={`nbt-notice nbt-notice-${kind}`} role={kind === "error" ? "alert" : "status"}>
      <span>
        <Prose text={text} />
      </span>
      {children}
    </div>
  );
}

/** The error of a request, or, once it is slow, what it is waiting for. */
export function Pending({ progress }: { progress: Progress<unknown> }) {
  const { waiting } = useHost();
  if (progress.error) return <Notice kind="error" text={progress.error} />;
  return progress.busy ? <p class="nbt-muted nbt-slow">{waiting}</p> : null;
}

interface ButtonProps {
  onClick: () => void;
  children: ComponentChildren;
  kind?: "primary" | "quiet";
  label?: string;
  busy?: boolean;
  pressed?: boolean;
  /** Whether the second click of a double click counts too. */
  repeats?: boolean;
}

export function Button({ onClick, children, kind, label, busy, pressed, repeats }: ButtonProps) {
  // A busy button is not `disabled`, which would drop the keyboard's focus.
  return (
    <button
      type="button"
      class={kind ? `nbt-button nbt-${kind}` : "nbt-button"}
      aria-label={label}
      aria-disabled={busy}
      aria-pressed={pressed}
      onClick={(event) => busy || (event.detail > 1 && !repeats) || onClick()}
    >
      {children}
    </button>
  );
}

export function Code({ text, language, label }: { text: string; language: Language; label: string }) {
  const [copied, setCopied] = useState<string>();
  const copy = () => navigator.clipboard.writeText(text).then(() => setCopied(text));
  return (
    <figure class={`nbt-code nbt-code-${language}`} aria-label={label}>
      <pre>{highlight(text.trimEnd(), language)}</pre>
      {navigator.clipboard && (
        <Button kind="quiet" label={`Copy: ${label}`} onClick={copy}>
          {copied === text ? "Copied" : "Copy"}
        </Button>
      )}
    </figure>
  );
}

/** The only HTML that the view takes in: our own renderer makes it, and escapes all that a trace holds. */
export function Timeline({ html }: { html: string }) {
  return <div dangerouslySetInnerHTML={{ __html: html }} />;
}

interface SelectProps<T> {
  label: string;
  value: T;
  options: [T, string][];
  onChange: (value: T) => void;
}

export function Select<T extends string>({ label, value, options, onChange }: SelectProps<T>) {
  return (
    <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value as T)}>
      {options.map(([option, text]) => (
        <option value={option}>{text}</option>
      ))}
    </select>
  );
}

export function duration(seconds: number): string {
  return seconds < 1 ? `${Number((seconds * 1000).toPrecision(2))} ms` : `${seconds.toFixed(1)} s`;
}
