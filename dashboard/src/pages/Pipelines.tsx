import type { ReactNode } from "react";
import { Link } from "wouter";

import { api, body } from "../api/client";
import { useCanOperate, usePaged } from "../api/queries";
import { Badge } from "../components/Badge";
import { PageTitle } from "../components/Layout";
import { PagedTable } from "../components/Table";
import { when } from "../format";

export function Pipelines(): ReactNode {
  const query = usePaged(
    "pipelines",
    (page) => body(api.GET("/pipelines", page)),
    (page) => page.pipelines,
  );
  return (
    <>
      <PageTitle title="Pipelines" detail="Each one takes a contract from its bug to a proven, watched upgrade.">
        {useCanOperate() && (
          <Link href="/pipelines/new" className="button primary">
            Heal a contract
          </Link>
        )}
      </PageTitle>
      <PagedTable
        query={query}
        empty="No pipeline has run yet."
        columns={{
          Contract: ({ pipeline_id, contract }) => <Link href={`/pipelines/${pipeline_id}`}>{contract}</Link>,
          Status: ({ status }) => <Badge status={status} />,
          Detail: ({ reason }) => <span className="clipped">{reason}</span>,
          Proxy: ({ contract_address }) =>
            contract_address && <code title={contract_address}>{contract_address.slice(0, 10)}…</code>,
          Started: ({ created_at }) => when(created_at),
        }}
      />
    </>
  );
}
