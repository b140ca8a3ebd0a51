import type { ReactNode } from "react";

import type { Schema } from "../api/client";
import { Badge } from "../components/Badge";
import { Excerpt } from "../components/Code";
import { Bullets, Folded, Message, Panel } from "../components/Layout";
import { Empty } from "../components/States";
import { percent, words } from "../format";
import { Calls } from "./Calls";
import { isFinished } from "./Stages";

const SEVERITIES: Schema["Severity"][] = ["high", "medium", "low", "info"];

export function Findings({ pipeline }: { pipeline: Schema["Pipeline"] }): ReactNode {
  const report = pipeline.report;
  const findings = (report?.findings ?? []).map((finding, index) => ({ finding, index }));
  const groups = SEVERITIES.map((severity) => ({
    severity,
    members: findings.filter(({ finding }) => finding.severity === severity),
  }));
  const counts = groups
    .filter(({ members }) => members.length > 0)
    .map(({ severity, members }) => (
      <Badge key={severity} status={severity}>
        {members.length} {severity}
      </Badge>
    ));
  const gaps = [
    ...(report?.skipped ?? []).map(({ file, reason }) => `${file} was not read: ${reason}`),
    ...(report?.lanes ?? [])
      .filter(({ outcome }) => outcome === "failed" || outcome === "timed-out")
      .map(({ engine, detail }) => `${engine} did not finish: ${detail}`),
  ];

  return (
    <Panel title="Findings" aside={<div className="row">{counts}</div>}>
      <Bullets items={gaps} tone="warn" />
      {!report && (
        <Empty>
          {isFinished(pipeline) ? "The source was not analysed." : "The findings appear when the analysis ends."}
        </Empty>
      )}
      {report && findings.length === 0 && <Empty>Nothing was found.</Empty>}
      {groups
        .flatMap(({ members }) => members)
        .map(({ finding, index }, place) => (
          <Finding
            key={index}
            finding={finding}
            isOpen={place === 0}
            source={pipeline.sources[finding.file]}
            unfixed={report?.unfixed.find((entry) => entry.finding === index)?.reason}
          />
        ))}
    </Panel>
  );
}

function Finding({
  finding,
  source,
  unfixed,
  isOpen,
}: {
  finding: Schema["Finding"];
  source?: string;
  unfixed?: string;
  isOpen: boolean;
}): ReactNode {
  const { file, line, related, witness } = finding;
  const marked = [line, ...related.filter((other) => other.file === file).map((other) => other.line)];
  return (
    <details className="finding" open={isOpen}>
      <summary>
        <Badge status={finding.severity} />
        <strong>{words(finding.class)}</strong>
        <code>
          {finding.contract}.{finding.function}
        </code>
        <span className="muted small">
          {file}:{line} · {percent(finding.confidence)} confidence · {finding.lanes.join(", ")}
        </span>
      </summary>
      <p>
        <Message>{finding.message}</Message>
      </p>
      <div className="halves">
        <div className="stack">
          {source !== undefined && <Excerpt file={file} text={source} marked={marked} />}
          <Bullets items={related.map((other) => `${other.file}:${other.line}: ${other.note}`)} />
        </div>
        <div className="stack">
          <h3>Witness</h3>
          {witness ? (
            <>
              <Calls calls={witness.calls} />
              <p className="notice bad">{witness.harm}</p>
              {witness.test && <Folded title="As a Foundry test">{witness.test}</Folded>}
            </>
          ) : (
            <p className="muted">It was not reproduced on the local EVM.</p>
          )}
          {unfixed && (
            <p className="notice warn">
              <Message>{unfixed}</Message>
            </p>
          )}
        </div>
      </div>
    </details>
  );
}
