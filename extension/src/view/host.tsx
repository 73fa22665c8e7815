/** Gives the view its host, and the hooks that talk to it. */
import { type ComponentChildren, createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import type { Host, Requests } from "../protocol";

const HostContext = createContext<Host | null>(null);

export function Root({ host, children }: { host: Host; children: ComponentChildren }) {
  // JupyterLab would take Enter, arrows and letters typed here as notebook commands. Ctrl+S and its like still pass.
  const keepKeys = (event: KeyboardEvent) => event.ctrlKey || event.metaKey || event.stopPropagation();
  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: it only keeps its children's keys from going further
    <div class={host.stopped ? "nbt nbt-stopped" : "nbt"} onKeyDown={keepKeys}>
      {host.stopped && (
        <p class="nbt-notice nbt-notice-warning" role="status">
          {host.stopped}
        </p>
      )}
      <HostContext.Provider value={host}>{children}</HostContext.Provider>
    </div>
  );
}

export function useHost(): Host {
  const host = useContext(HostContext);
  if (!host) throw new Error("The view must be inside <Root>.");
  return host;
}

export interface Progress<T> {
  value?: T;
  error?: string;
  busy?: boolean;
}

/** Ask now, and again when the arguments or `revision` change. The last answer stays until the next arrives. */
export function useAnswer<Op extends keyof Requests>(op: Op, args: Requests[Op][0], revision?: unknown) {
  const host = useHost();
  const [progress, setProgress] = useState<Progress<Requests[Op][1]>>({ busy: true });
  useEffect(() => {
    let wanted = true;
    host.ask(op, args).then(
      (value) => wanted && setProgress({ value }),
      (error: Error) => wanted && setProgress({ error: error.message }),
    );
    return () => {
      wanted = false;
    };
  }, [host.ask, op, JSON.stringify(args), revision]);
  return progress;
}

/** Work that a person starts. `start` resolves to whether it succeeded. */
export function useTask<T>(): [Progress<T>, (work: Promise<T>) => Promise<boolean>] {
  const [progress, setProgress] = useState<Progress<T>>({});
  const start = async (work: Promise<T>) => {
    setProgress({ busy: true });
    try {
      setProgress({ value: await work });
      return true;
    } catch (error) {
      setProgress({ error: (error as Error).message });
      return false;
    }
  };
  return [progress, start];
}

/** An element id that is unique on the page, where each widget runs its own copy of this module. */
export function useUniqueId(): string {
  return useState(() => `nbt-${Math.random().toString(36).slice(2)}`)[0];
}
