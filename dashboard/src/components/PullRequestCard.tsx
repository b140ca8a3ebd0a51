import { useMutation, useQueryClient } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { api, body, byId, type Schema } from "../api/client";
import { useCanOperate } from "../api/queries";
import { percent } from "../format";
import { Badge } from "./Badge";
import { Facts, Outside, Panel } from "./Layout";
import { Problem } from "./States";

export function PullRequestCard({ pull }: { pull: Schema["PullRequest"] }): ReactNode {
  const queries = useQueryClient();
  const decide = useMutation({
    mutationFn: (decision: "approve" | "reject") => body(api.POST(`/pull-requests/{id}/${decision}`, byId(pull.id))),
    onSettled: () => queries.invalidateQueries(),
  });
  const isUndecided = useCanOperate() && ["proposed", "failed", "dry_run"].includes(pull.status);
  return (
    <Panel title="Pull request" aside={<Badge status={pull.status} />}>
      <Facts
        facts={{
          Title: <Link href={`/pull-requests/${pull.id}`}>{pull.proposal.title}</Link>,
          Repository: pull.proposal.repository,
          Confidence: percent(pull.proposal.confidence),
          State: pull.reason,
          "On GitHub": pull.url && <Outside href={pull.url}>#{pull.number}</Outside>,
        }}
      />
      <Problem error={decide.error} />
      {isUndecided && (
        <div className="row">
          <button className="primary" onClick={() => decide.mutate("approve")} disabled={decide.isPending}>
            Approve and open pull request
          </button>
          <button onClick={() => decide.mutate("reject")} disabled={decide.isPending}>
            Reject
          </button>
        </div>
      )}
    </Panel>
  );
}
