/** A conversation with a model that has some tools. The kernel holds it, so it outlives a re-run of the cell. */
import { useEffect, useRef, useState } from "preact/hooks";
import type { ChatState, Subject } from "../protocol";
import { useHost, useTask } from "./host";
import { KeepAsTest } from "./keep";
import { Button, Code, Notice, Pending, Timeline } from "./parts";
import { ModelPicker } from "./picker";

function useChat(subject: Subject) {
  const { ask, subscribe } = useHost();
  const [state, setState] = useState<ChatState>();
  const [loading, load] = useTask<void>();
  const id = JSON.stringify(subject);
  useEffect(() => {
    load(ask("chat", { subject }).then(setState));
    return subscribe?.((news) => {
      if (JSON.stringify(news.subject) === id) setState((old) => old && { ...old, ...news.chat });
    });
  }, [id]);
  return { state, setState, loading };
}

function UnderWay({ subject, answer }: { subject: Subject; answer: NonNullable<ChatState["underWay"]> }) {
  const { ask, interrupt } = useHost();
  const { html, approval, notice, holdsKernel } = answer;
  const decide = (choice: "once" | "always" | "refuse") => () => ask("chat_decide", { subject, answer: choice });
  return (
    <div class="nbt-stack">
      <Timeline html={html} />
      {notice && <Notice kind="info" text={notice} />}
      {holdsKernel && !interrupt && <p class="nbt-muted nbt-slow">To stop this tool, interrupt the kernel.</p>}
      {approval && (
        <section class="nbt-notice nbt-notice-warning" aria-label="Approval">
          <span>{approval.question}</span>
          <Button kind="primary" onClick={decide("once")}>
            Allow once
          </Button>
          {approval.mayLast && <Button onClick={decide("always")}>Always allow</Button>}
          <Button onClick={decide("refuse")}>Refuse</Button>
        </section>
      )}
    </div>
  );
}

interface QuestionProps {
  subject: Subject;
  state: ChatState;
  index: number;
  onAskAgain: () => void;
}

function Question({ subject, state, index, onAskAgain }: QuestionProps) {
  const { ask } = useHost();
  const [keeping, setKeeping] = useState(false);
  const { prompt = "", answers = [], answered } = state.questions[index] ?? {};
  const again = state.underWay?.again === index ? state.underWay : null;
  const shown = again ? answers.slice(-1) : answers;
  const isPair = shown.length + Number(!!again) > 1;
  useEffect(() => setKeeping(false), [!!again]);
  return (
    <section class="nbt-stack" aria-label={`Question ${index + 1}`}>
      <p class="nbt-question">{prompt}</p>
      <div class="nbt-answers">
        {shown.map((html, place) => (
          <div>
            {isPair && <span class="nbt-muted">{place ? "Now" : "Before"}</span>}
            <Timeline html={html} />
          </div>
        ))}
        {again && (
          <div>
            <span class="nbt-muted">Now</span>
            <UnderWay subject={subject} answer={again} />
          </div>
        )}
      </div>
      {!state.underWay && (
        <div class="nbt-bar">
          <Button onClick={onAskAgain}>Ask again</Button>
          {answered && <Button onClick={() => setKeeping(!keeping)}>Keep as a test</Button>}
        </div>
      )}
      {keeping && (
        <KeepAsTest propose={() => ask("case_of_chat", { subject, index })} onClose={() => setKeeping(false)} />
      )}
    </section>
  );
}

export function Chat({ subject }: { subject: Subject }) {
  const { ask, insertCell, interrupt, stopped } = useHost();
  const { state, setState, loading } = useChat(subject);
  const [chosen, setChosen] = useState<string>();
  const [prompt, setPrompt] = useState("");
  const [asking, start] = useTask<null>();
  const [saving, save] = useTask<string>();
  const box = useRef<HTMLTextAreaElement>(null);
  if (!state) return <Pending progress={loading} />;
  const model = chosen ?? state.model;
  const underWay = stopped ? null : state.underWay;
  const busy = !!underWay || !!asking.busy;
  const send = async (again: number | null) => {
    if (busy || (again === null && !prompt.trim())) return;
    if (!model) return start(Promise.reject(new Error("Choose a model first.")));
    if (again === null) setPrompt("");
    // If it could not even begin, the question goes back into the box.
    if (!(await start(ask("chat_ask", { subject, model, prompt, again })))) setPrompt((typed) => typed || prompt);
  };
  const stop = () =>
    (underWay?.holdsKernel && box.current && interrupt?.(box.current)) || ask("chat_stop", { subject });
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send(null);
  };
  const saveText = async () => {
    const text = await ask("chat_text", { subject });
    await insertCell?.(text, "raw");
    return text;
  };
  return (
    <div class="nbt-stack nbt-chat">
      <ModelPicker model={model} onChange={setChosen} />
      {state.questions.map((_, index) => (
        <Question subject={subject} state={{ ...state, underWay }} index={index} onAskAgain={() => send(index)} />
      ))}
      {underWay?.again === null && (
        <section class="nbt-stack" aria-label={`Question ${state.questions.length + 1}`}>
          <p class="nbt-question">{underWay.prompt}</p>
          <UnderWay subject={subject} answer={underWay} />
        </section>
      )}
      {!underWay && <Pending progress={asking} />}
      <div class="nbt-bar">
        <textarea
          class="nbt-grow"
          ref={box}
          aria-label="Your question"
          placeholder="Ask a question"
          rows={Math.min(prompt.split("\n").length, 8)}
          value={prompt}
          onInput={(event) => setPrompt(event.currentTarget.value)}
          onKeyDown={onKeyDown}
        />
        {busy ? (
          <Button onClick={stop}>Stop</Button>
        ) : (
          <Button kind="primary" onClick={() => send(null)}>
            Ask
          </Button>
        )}
      </div>
      {state.questions.length > 0 && !busy && (
        <div class="nbt-bar">
          <Button kind="quiet" onClick={() => ask("chat_clear", { subject }).then(setState)}>
            New conversation
          </Button>
          <Button kind="quiet" onClick={() => save(saveText())}>
            {insertCell ? "Save in the notebook" : "Show as text"}
          </Button>
        </div>
      )}
      {saving.value && !insertCell && <Code text={saving.value} language="text" label="The conversation" />}
    </div>
  );
}
