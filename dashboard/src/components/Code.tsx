import Prism from "prismjs";
import "prismjs/components/prism-python";
import "prismjs/components/prism-solidity";
import "prismjs/components/prism-typescript";
import type { ReactNode } from "react";

const LANGUAGES: Record<string, string> = { sol: "solidity", py: "python", ts: "typescript", js: "javascript" };
const CONTEXT = 3;

function spans(tokens: Prism.TokenStream): ReactNode {
  if (typeof tokens === "string") return tokens;
  return [tokens].flat().map((token, index) =>
    typeof token === "string" ? (
      token
    ) : (
      <span key={index} className={`token ${token.type}`}>
        {spans(token.content)}
      </span>
    ),
  );
}

/** Tokens become elements, never markup, so source that holds HTML stays text. */
export function Highlighted({ file, line }: { file: string; line: string }): ReactNode {
  const ending = /(sol|py|ts|js)x?$/.exec(file)?.[1];
  const grammar = Prism.languages[LANGUAGES[ending ?? ""] ?? ""];
  return <code>{grammar && line.length < 2000 ? spans(Prism.tokenize(line, grammar)) : line}</code>;
}

/** The marked lines of a file, with a few around them. */
export function Excerpt({ file, text, marked }: { file: string; text: string; marked: number[] }): ReactNode {
  const lines = text.split(/\r?\n/).map((line, index) => ({ line, number: index + 1 }));
  const shown = lines.filter(({ number }) => marked.some((mark) => Math.abs(mark - number) <= CONTEXT));
  return (
    <div className="code" tabIndex={0} role="group" aria-label={file}>
      <table>
        <tbody>
          {shown.map(({ line, number }, index) => (
            <tr key={number} className={index > 0 && shown[index - 1]?.number !== number - 1 ? "gap" : undefined}>
              <th>{number}</th>
              <td className={marked.includes(number) ? "marked" : undefined}>
                <Highlighted file={file} line={line} />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
