/** The list of tools. Only the rows in view exist, so its cost does not grow with the project. */
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Row } from "../protocol";
import { useUniqueId } from "./host";
import { ActionBadge, StatusBadge } from "./parts";

const ROW_HEIGHT = 48;
const MARGIN = 8;

interface ListProps {
  rows: Row[];
  selected: string | null;
  /** `open` is false while the arrow keys are only passing over rows. */
  onSelect: (key: string, open: boolean) => void;
}

export function ToolList({ rows, selected, onSelect }: ListProps) {
  const id = useUniqueId();
  const list = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(0);
  const index = rows.findIndex((row) => row.key === selected);
  const first = Math.max(0, Math.floor(top / ROW_HEIGHT) - MARGIN);
  const count = Math.ceil(window.innerHeight / ROW_HEIGHT) + 2 * MARGIN;

  useLayoutEffect(() => setTop(list.current?.scrollTop ?? 0), [rows]);
  // A new list starts at its top, with the best match, wherever the selected row is.
  const followed = useRef(selected);
  useEffect(() => {
    const element = list.current;
    if (!element || index < 0 || followed.current === selected) return;
    followed.current = selected;
    const lowest = (index + 1) * ROW_HEIGHT - element.clientHeight;
    element.scrollTop = Math.min(Math.max(element.scrollTop, lowest), index * ROW_HEIGHT);
  }, [selected]);

  const onKeyDown = (event: KeyboardEvent) => {
    const moves = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: 8,
      PageUp: -8,
      End: Infinity,
      Home: -Infinity,
      Enter: 0,
      " ": 0,
    };
    const move = moves[event.key as keyof typeof moves];
    const row = rows[Math.max(0, Math.min(rows.length - 1, index + move))];
    if (!row) return;
    event.preventDefault();
    onSelect(row.key, move === 0);
  };

  return (
    <div
      ref={list}
      class="nbt-list"
      role="listbox"
      aria-label="Tools"
      aria-activedescendant={index < 0 ? undefined : `${id}-${index}`}
      tabIndex={0}
      onKeyDown={onKeyDown}
      onScroll={(event) => setTop(event.currentTarget.scrollTop)}
    >
      <div style={{ height: `${rows.length * ROW_HEIGHT}px` }}>
        {rows.slice(first, first + count).map((row, offset) => (
          // biome-ignore lint/a11y/useKeyWithClickEvents lint/a11y/useFocusableInteractive: the list has the focus and the keys
          <div
            key={row.key}
            id={`${id}-${first + offset}`}
            class="nbt-row"
            role="option"
            aria-selected={row.key === selected}
            aria-posinset={first + offset + 1}
            aria-setsize={rows.length}
            style={{ top: `${(first + offset) * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` }}
            onClick={() => onSelect(row.key, true)}
          >
            <div>
              <span class="nbt-name">{row.name}</span>
              {row.notebook && <span class="nbt-muted nbt-owner">{row.notebook}</span>}
              <StatusBadge status={row.status} />
            </div>
            <div>
              <span class="nbt-muted">{row.summary.replaceAll("`", "") || "No description"}</span>
              <ActionBadge action={row.action} />
            </div>
          </div>
        ))}
      </div>
    </div>
  );
}
