import type { ReactNode } from "react";

import type { Schema } from "../api/client";
import { Bullets, Facts, Folded, Panel } from "../components/Layout";
import { Empty } from "../components/States";
import { Table } from "../components/Table";
import { when, words } from "../format";
import { isFinished } from "./Stages";

const hex = (value?: string | null): ReactNode => value && <code>{value}</code>;

function authority({ signer, delay }: Schema["Authority"]): string {
  const who =
    signer.type === "safe"
      ? `Safe ${signer.address}, ${signer.threshold} of ${signer.owners.length}`
      : `${words(signer.type)} ${signer.address}`;
  return delay ? `${who}, after a delay of ${delay.seconds} s` : who;
}

export function Handover({ handover }: { handover: Schema["Handover"] }): ReactNode {
  return (
    <div className="notice warn stack">
      <p>{handover.summary}</p>
      {[...handover.batches, ...handover.recovery].map(({ title, from, calls, safe_file }, index) => (
        <div key={index} className="stack">
          <Folded title={`${title} (from ${from})`}>{JSON.stringify(calls, null, 2)}</Folded>
          {safe_file && (
            <a
              download={`safe-batch-${index + 1}.json`}
              href={`data:application/json,${encodeURIComponent(JSON.stringify(safe_file))}`}
            >
              Download for the Safe Transaction Builder
            </a>
          )}
        </div>
      ))}
    </div>
  );
}

export function Deployment({ pipeline }: { pipeline: Schema["Pipeline"] }): ReactNode {
  const { proxy, upgrade, rehearsal, recoveries } = pipeline;
  const handover = pipeline.handover ?? pipeline.watch?.handover;
  return (
    <Panel title="Deployment">
      {handover && <Handover handover={handover} />}
      <Bullets items={rehearsal?.unexplained ?? []} tone="warn" />
      <Facts
        facts={{
          Proxy: hex(pipeline.contract_address),
          Kind: proxy && (proxy.kind.type === "uups" ? "UUPS" : words(proxy.kind.type)),
          Authority: proxy?.authority && authority(proxy.authority),
          Transaction: hex(upgrade?.transaction),
          Block: upgrade?.block,
          "New code": hex(upgrade?.implementation),
          "Rollback target": hex(upgrade?.previous),
          Exposure: rehearsal?.exposure,
          Recovery: rehearsal?.recovery,
          Reward: Object.entries(pipeline.rewards)
            .map(([strategy, reward]) => `${strategy}: ${reward.toFixed(2)}`)
            .join("; "),
        }}
      />
      {!upgrade && (
        <Empty>{isFinished(pipeline) ? "The patch was not deployed." : "The patch has not been deployed yet."}</Empty>
      )}
      {rehearsal && (
        <Folded title={`Rehearsed on a fork at block ${rehearsal.block}`}>
          {[...rehearsal.checks, ...rehearsal.notes].join("\n")}
        </Folded>
      )}
      <h3>Rollback history</h3>
      <Table
        items={recoveries}
        empty="No rollback or freeze."
        columns={{
          Action: ({ kind }) => words(kind),
          When: ({ at }) => when(at),
          By: ({ ordered_by }) => ordered_by.join(" and ") || "the monitor",
          Why: ({ reason }) => reason,
          Transaction: ({ transaction }) => hex(transaction),
        }}
      />
    </Panel>
  );
}
