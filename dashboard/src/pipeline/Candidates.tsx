import { useState, type ReactNode } from "react";

import type { Schema } from "../api/client";
import { Badge } from "../components/Badge";
import { Diff } from "../components/Diff";
import { Facts, Panel } from "../components/Layout";
import { Empty } from "../components/States";
import { number, words } from "../format";
import { GateBadges, Gates } from "./Gates";
import { isFinished } from "./Stages";

type Candidate = Pick<Schema["Candidate"], "origin" | "summary" | "diff" | "gates"> & Partial<Schema["Candidate"]>;

/** The candidates and their gates as far as the events have told them, before there is a report. */
function toldSoFar(events: Schema["RecordedEvent"][]): Candidate[] {
  const candidates: Candidate[] = [];
  for (const { data } of events) {
    const index = data.candidate as number;
    if ("diff" in data) candidates[index] = { ...(data as Candidate), gates: [] };
    if ("gate" in data) candidates[index]?.gates.unshift(data.gate as Schema["Gate"]);
  }
  return candidates;
}

function Measured({ candidate: { fuzz, coverage, gas } }: { candidate: Candidate }): ReactNode {
  const change = ({ function: name, old, new: now }: Schema["GasChange"]): string =>
    `${name} ${number(old)} → ${number(now)} (${now >= old ? "+" : ""}${(((now - old) / old) * 100).toFixed(2)}%)`;
  return (
    <Facts
      facts={{
        "Calls compared": fuzz?.calls
          ? `${number(fuzz.calls)}, of which ${number(fuzz.succeeded)} succeeded (seed ${fuzz.seed})`
          : "",
        "Changed lines run": coverage?.lines ? `${coverage.covered} of ${coverage.lines}` : "",
        Gas: gas?.map(change).join("; "),
      }}
    />
  );
}

export function Candidates({
  pipeline,
  events,
}: {
  pipeline: Schema["Pipeline"];
  events: Schema["RecordedEvent"][];
}): ReactNode {
  const [picked, setPicked] = useState<number>();
  const [isWhole, setWhole] = useState(false);
  const report = pipeline.report;
  const candidates: Candidate[] = report?.candidates ?? toldSoFar(events);
  const shown = picked ?? report?.chosen ?? 0;
  const candidate = candidates[shown];
  if (!candidate) {
    return (
      <Panel title="Candidates">
        <Empty>
          {report || isFinished(pipeline) ? "There is no patch." : "The candidates appear as they are made."}
        </Empty>
      </Panel>
    );
  }
  const wholeFiles = (
    <label className="row small">
      <input type="checkbox" checked={isWhole} onChange={(event) => setWhole(event.target.checked)} /> Whole files
    </label>
  );

  return (
    <>
      <Panel title="Candidates" aside={wholeFiles}>
        <div className="candidates">
          {candidates.map(({ origin, summary, gates }, index) => (
            <button key={index} aria-pressed={index === shown} onClick={() => setPicked(index)}>
              <span className="spread">
                <strong>
                  {index + 1}. {words(origin)}
                </strong>
                {index === report?.chosen && <Badge status="chosen" />}
              </span>
              <span className="muted small">{summary}</span>
              <GateBadges gates={gates} />
            </button>
          ))}
        </div>
        <Diff diff={candidate.diff} originals={isWhole ? pipeline.sources : undefined} />
      </Panel>
      <Panel
        title="Gates"
        aside={<span className="muted small">Candidate {shown + 1} · testing, not a formal proof</span>}
      >
        <Gates gates={candidate.gates} isRunning={!report && !isFinished(pipeline)} />
        <Measured candidate={candidate} />
      </Panel>
    </>
  );
}
