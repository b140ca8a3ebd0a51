import { applyPatch, parsePatch, structuredPatch, type StructuredPatch, type StructuredPatchHunk } from "diff";
import { useMemo, type ReactNode } from "react";

import { Highlighted } from "./Code";

interface Line {
  number: number;
  text: string;
  change?: "removed" | "added";
}

/** Each run of removed lines beside the added ones that follow it. */
function rows(hunk: StructuredPatchHunk): [Line?, Line?][] {
  const [left, right]: [(Line | undefined)[], (Line | undefined)[]] = [[], []];
  let [before, after] = [hunk.oldStart, hunk.newStart];
  for (const line of hunk.lines) {
    const text = line.slice(1).replace(/\r$/, "");
    if (line.startsWith("-")) left.push({ number: before++, text, change: "removed" });
    if (line.startsWith("+")) right.push({ number: after++, text, change: "added" });
    if (line.startsWith(" ")) {
      const row = Math.max(left.length, right.length);
      left[row] = { number: before++, text };
      right[row] = { number: after++, text };
    }
  }
  return Array.from({ length: Math.max(left.length, right.length) }, (_, row) => [left[row], right[row]]);
}

const nameOf = (patch: StructuredPatch): string => patch.newFileName?.replace(/^b\//, "") ?? "";

function widened(patch: StructuredPatch, original: string | undefined): StructuredPatchHunk[] {
  const patched = original !== undefined && applyPatch(original, patch);
  return patched ? structuredPatch("", "", original, patched, "", "", { context: 1e6 }).hunks : patch.hunks;
}

function Side({ file, line, side }: { file: string; line?: Line; side: string }): ReactNode {
  const kind = `${side} ${line ? (line.change ?? "same") : "blank"}`;
  return (
    <>
      <th className={kind}>{line?.number}</th>
      <td className={kind}>
        {line?.change && <span className="sign">{line.change === "added" ? "+" : "−"}</span>}
        {line && <Highlighted file={file} line={line.text} />}
      </td>
    </>
  );
}

/** A unified diff, side by side. With `originals`, whole files are shown. */
export function Diff({ diff, originals }: { diff: string; originals?: Record<string, string> }): ReactNode {
  const files = useMemo(
    () => parsePatch(diff).map((patch) => ({ file: nameOf(patch), hunks: widened(patch, originals?.[nameOf(patch)]) })),
    [diff, originals],
  );
  return files.map(({ file, hunks }) => (
    <div key={file} className="code diff" tabIndex={0} role="group" aria-label={`Changes to ${file}`}>
      <div className="columns">
        <span>{file} · original</span>
        <span>{file} · patched</span>
      </div>
      <table>
        {hunks.map((hunk) => (
          <tbody key={hunk.oldStart}>
            {rows(hunk).map(([left, right], row) => (
              <tr key={row}>
                <Side file={file} line={left} side="left" />
                <Side file={file} line={right} side="right" />
              </tr>
            ))}
          </tbody>
        ))}
      </table>
    </div>
  ));
}
