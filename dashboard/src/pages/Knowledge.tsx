import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { api, body } from "../api/client";
import { PageTitle, Panel } from "../components/Layout";
import { Loaded } from "../components/States";
import { Table } from "../components/Table";
import { number, words } from "../format";

export function Knowledge(): ReactNode {
  const query = useQuery({ queryKey: ["knowledge"], queryFn: () => body(api.GET("/kb/health")) });
  return (
    <>
      <PageTitle
        title="Knowledge base"
        detail="Known bugs and fixes. Each outcome changes a fix's reward, and so the order of the next candidates."
      />
      <Loaded query={query}>
        {({ partitions, stale, conflicts, vectors }) => (
          <>
            <Panel title="Partitions" aside={<span className="muted small">Vectors: {vectors}</span>}>
              <dl className="tiles">
                {Object.entries(partitions).map(([name, size]) => (
                  <div key={name}>
                    <dt>{words(name)}</dt>
                    <dd>{number(size)}</dd>
                  </div>
                ))}
              </dl>
            </Panel>
            <Panel title="Stale entries">
              <Table
                items={stale}
                empty="No entry has gone unused for 90 days."
                columns={{
                  Entry: ({ title }) => title,
                  Partition: ({ partition }) => words(partition),
                  "Days unused": ({ days_unused }) => days_unused,
                }}
              />
            </Panel>
            <Panel title="Conflicts">
              <Table
                items={conflicts}
                empty="No good fix resembles a bad one."
                columns={{
                  "Good fix": ({ good }) => good,
                  "Bad fix": ({ bad }) => bad,
                  Similarity: ({ similarity }) => similarity.toFixed(2),
                }}
              />
            </Panel>
          </>
        )}
      </Loaded>
    </>
  );
}
