import { useMutation, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { api, body } from "../api/client";
import { LIVE_MS, useCanOperate, useServices } from "../api/queries";
import { Panel } from "../components/Layout";
import { PullRequestCard } from "../components/PullRequestCard";
import { Problem } from "../components/States";

/** A patch's pull request, or the buttons that preview one. */
export function Publishing({ pipeline }: { pipeline: string }): ReactNode {
  const contracts = useServices().data?.filter((service) => service.is_contract) ?? [];
  const pulls = useQuery({
    queryKey: ["pull-request-of", pipeline],
    queryFn: () => body(api.GET("/pull-requests", { params: { query: { pipeline } } })),
    refetchInterval: LIVE_MS,
    enabled: contracts.length > 0,
  });
  const preview = useMutation({
    mutationFn: (service: string) =>
      body(api.POST("/pipeline/{id}/pull-request", { params: { path: { id: pipeline }, query: { service } } })),
    onSuccess: () => pulls.refetch(),
  });
  const canOperate = useCanOperate();
  const pull = pulls.data?.pull_requests[0];
  if (pull) return <PullRequestCard pull={pull} />;
  if (!pulls.data || !canOperate) return null;
  return (
    <Panel title="Pull request">
      <Problem error={preview.error} />
      <div className="row">
        {contracts.map(({ name, repository }) => (
          <button key={name} onClick={() => preview.mutate(name)} disabled={preview.isPending}>
            Preview for {name} ({repository})
          </button>
        ))}
      </div>
    </Panel>
  );
}
