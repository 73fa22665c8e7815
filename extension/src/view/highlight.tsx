/** Just enough colouring for short code, in the colours of JupyterLab's editor. It makes text nodes, never HTML. */
import type { ComponentChildren } from "preact";

export type Language = "python" | "json" | "diff" | "text";

const KEYWORDS =
  "and as assert async await break class continue def del elif else except finally for from global if import in is " +
  "lambda nonlocal not or pass raise return try while with yield None True False";
const STRING = String.raw`"(?:\\.|[^"\\\n])*"`;
const NUMBER = String.raw`\b\d[\d_.]*\b`;
const LARGEST = 100_000;

const GRAMMARS: Record<Language, Record<string, string>> = {
  python: {
    comment: "#.*",
    string: String.raw`"""[^]*?"""|'''[^]*?'''|${STRING}|'(?:\\.|[^'\\\n])*'`,
    meta: String.raw`^%%?\w+|^[ \t]*@[\w.]+`,
    keyword: String.raw`\b(?:${KEYWORDS.replaceAll(" ", "|")})\b`,
    def: String.raw`(?<=\bdef |\bclass )\w+`,
    number: NUMBER,
  },
  json: { property: `${STRING}(?=:)`, string: STRING, keyword: String.raw`\b(?:true|false|null)\b`, number: NUMBER },
  diff: { comment: String.raw`^(?:@@|--- |\+\+\+ ).*`, added: String.raw`^\+.*`, removed: "^-.*" },
  text: {},
};

export function highlight(text: string, language: Language): ComponentChildren {
  const rules = Object.entries(GRAMMARS[language]);
  if (!rules.length || text.length > LARGEST) return text;
  const tokens = new RegExp(rules.map(([, pattern]) => `(${pattern})`).join("|"), "gm");
  const parts: ComponentChildren[] = [];
  let end = 0;
  for (const match of text.matchAll(tokens)) {
    const kind = rules[match.slice(1).findIndex((group) => group !== undefined)]?.[0];
    parts.push(text.slice(end, match.index), <span class={`nbt-token-${kind}`}>{match[0]}</span>);
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}
