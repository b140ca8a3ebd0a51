import { useQuery } from "@tanstack/react-query";
import { useEffect, type ReactNode } from "react";

import { api, body, byId } from "../api/client";
import { LIVE_MS } from "../api/queries";
import { useEvents } from "../api/stream";
import { Badge } from "../components/Badge";
import { Folded, PageTitle, Panel } from "../components/Layout";
import { Loaded } from "../components/States";
import { Actions } from "../pipeline/Actions";
import { Candidates } from "../pipeline/Candidates";
import { Deployment } from "../pipeline/Deployment";
import { Findings } from "../pipeline/Findings";
import { Monitor } from "../pipeline/Monitor";
import { Publishing } from "../pipeline/Publishing";
import { isFinished, Stages } from "../pipeline/Stages";

export function PipelinePage({ id }: { id: string }): ReactNode {
  const events = useEvents(id);
  const query = useQuery({
    queryKey: ["pipeline", id],
    queryFn: () => body(api.GET("/pipeline/{id}", byId(id))),
    refetchInterval: ({ state }) => (state.data && isFinished(state.data) ? false : LIVE_MS),
  });
  const { refetch } = query;
  useEffect(() => {
    const soon = setTimeout(refetch, 60);
    return () => clearTimeout(soon);
  }, [events.length, refetch]);

  return (
    <Loaded query={query}>
      {(pipeline) => (
        <>
          <PageTitle title={pipeline.contract} badge={<Badge status={pipeline.status} />} detail={pipeline.reason}>
            <Actions pipeline={pipeline} />
          </PageTitle>
          <Stages pipeline={pipeline} />
          <Findings pipeline={pipeline} />
          <Candidates pipeline={pipeline} events={events} />
          {pipeline.contract_address && (
            <>
              <Deployment pipeline={pipeline} />
              <Monitor watch={pipeline.watch} />
            </>
          )}
          {typeof pipeline.report?.chosen === "number" && <Publishing pipeline={id} />}
          <Panel title="Record">
            {pipeline.evidence && <Folded title="Evidence report">{pipeline.evidence}</Folded>}
            <Folded title={`${events.length} events`}>
              {events.map(({ at, stage, message }) => `${at.slice(11, 23)}  ${stage.padEnd(8)}  ${message}`).join("\n")}
            </Folded>
          </Panel>
        </>
      )}
    </Loaded>
  );
}
