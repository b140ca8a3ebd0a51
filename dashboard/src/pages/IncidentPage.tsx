import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { api, body, byId, type Schema } from "../api/client";
import { LIVE_MS } from "../api/queries";
import { Badge } from "../components/Badge";
import { Diff } from "../components/Diff";
import { Bullets, Facts, Folded, Outside, PageTitle, Panel, Text } from "../components/Layout";
import { PullRequestCard } from "../components/PullRequestCard";
import { Empty, Loaded } from "../components/States";
import { number, when, words } from "../format";

const LINE_LOOKS: Record<string, string> = { "-": "removed", "+": "added", "@": "heading" };

export function IncidentPage({ id }: { id: string }): ReactNode {
  const query = useQuery({
    queryKey: ["incident", id],
    queryFn: () => body(api.GET("/incidents/{id}", byId(id))),
    refetchInterval: ({ state }) => (state.data?.status === "working" ? LIVE_MS / 3 : LIVE_MS),
  });
  return (
    <Loaded query={query}>
      {(incident) => (
        <>
          <PageTitle title={incident.title} badge={<Badge status={incident.status} />} detail={incident.reason}>
            {incident.pipeline_id && (
              <Link href={`/pipelines/${incident.pipeline_id}`} className="button primary">
                Open its pipeline
              </Link>
            )}
          </PageTitle>
          {incident.report && <Repair report={incident.report} isWorking={incident.status === "working"} />}
          {incident.pull_request && <PullRequestCard pull={incident.pull_request} />}
          <Panel title="Alert" aside={<Badge status={incident.urgency} />}>
            <Facts
              facts={{
                Service: incident.service,
                From: incident.link ? <Outside href={incident.link}>{incident.source}</Outside> : incident.source,
                Events: `${number(incident.count)}, from ${when(incident.first_seen)} to ${when(incident.last_seen)}`,
              }}
            />
            <Text>{incident.detail}</Text>
          </Panel>
        </>
      )}
    </Loaded>
  );
}

function Repair({ report, isWorking }: { report: Schema["AppReport"]; isWorking: boolean }): ReactNode {
  const places = report.locations.map(
    ({ file, line, function: name, reason }) => `${file}:${line}${name ? ` in ${name}` : ""} ${reason}`,
  );
  return (
    <>
      <Bullets items={report.questions} tone="warn" />
      <div className="halves">
        <Panel title={report.schema_diff ? "Schema diff" : "Diagnosis"}>
          {report.schema_diff ? (
            <div className="code lines">
              {report.schema_diff
                .trimEnd()
                .split("\n")
                .map((line, index) => (
                  <code key={index} className={LINE_LOOKS[line.charAt(0)]}>
                    {line}
                  </code>
                ))}
            </div>
          ) : (
            <p className="prose">{report.diagnosis}</p>
          )}
          <Bullets items={[...report.changes, ...places]} />
        </Panel>
        <Panel
          title="Code diff"
          aside={report.model && <span className="muted small">Proposed by {report.model}</span>}
        >
          {report.diff ? (
            <Diff diff={report.diff} />
          ) : (
            <Empty>{isWorking ? "No patch yet." : "There is no patch."}</Empty>
          )}
        </Panel>
      </div>
      {report.proof.length > 0 && (
        <Panel title="Proof">
          <ol className="gates">
            {report.proof.map(({ name, passed, detail }) => (
              <li key={name}>
                <strong>{words(name)}</strong>
                <Badge status={passed ? "pass" : "fail"} />
                {detail.includes("\n") ? <Folded title="Output">{detail}</Folded> : <p>{detail}</p>}
              </li>
            ))}
          </ol>
        </Panel>
      )}
    </>
  );
}
