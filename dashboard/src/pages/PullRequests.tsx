import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { api, body, byId } from "../api/client";
import { LIVE_MS, usePaged } from "../api/queries";
import { Badge } from "../components/Badge";
import { Diff } from "../components/Diff";
import { Folded, Outside, PageTitle, Panel } from "../components/Layout";
import { PullRequestCard } from "../components/PullRequestCard";
import { Loaded } from "../components/States";
import { PagedTable } from "../components/Table";
import { when } from "../format";

export function PullRequests(): ReactNode {
  const query = usePaged(
    "pull-requests",
    (page) => body(api.GET("/pull-requests", page)),
    (page) => page.pull_requests,
  );
  return (
    <>
      <PageTitle title="Pull requests" detail="A fix is a preview until someone approves it. salve never merges." />
      <PagedTable
        query={query}
        empty="No fix has been proposed. A repair of anything under [services] appears here."
        columns={{
          Title: ({ id, proposal }) => <Link href={`/pull-requests/${id}`}>{proposal.title}</Link>,
          Status: ({ status }) => <Badge status={status} />,
          Repository: ({ proposal }) => proposal.repository,
          "On GitHub": ({ url, number }) => <Outside href={url}>#{number}</Outside>,
          Proposed: ({ created_at }) => when(created_at),
        }}
      />
    </>
  );
}

export function PullRequestPage({ id }: { id: string }): ReactNode {
  const query = useQuery({
    queryKey: ["pull-request", id],
    queryFn: () => body(api.GET("/pull-requests/{id}", byId(id))),
    refetchInterval: LIVE_MS,
  });
  return (
    <Loaded query={query}>
      {(pull) => (
        <>
          <PageTitle title={pull.proposal.title}>
            {pull.incident_id && (
              <Link href={`/incidents/${pull.incident_id}`} className="button">
                Incident
              </Link>
            )}
            {pull.pipeline_id && (
              <Link href={`/pipelines/${pull.pipeline_id}`} className="button">
                Pipeline
              </Link>
            )}
          </PageTitle>
          <PullRequestCard pull={pull} />
          <Panel title="Changes">
            <Diff diff={pull.proposal.diff} />
            {Object.entries(pull.proposal.files).map(([name, text]) => (
              <Folded key={name} title={`New file: ${name}`}>
                {text}
              </Folded>
            ))}
            <Folded title="Description">{pull.proposal.body}</Folded>
          </Panel>
        </>
      )}
    </Loaded>
  );
}
