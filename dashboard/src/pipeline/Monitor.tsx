import type { ReactNode } from "react";

import type { Schema } from "../api/client";
import { Chart } from "../components/Chart";
import { Bullets, Panel } from "../components/Layout";
import { Empty } from "../components/States";
import { blocksWatched } from "../format";

export function Monitor({ watch }: { watch?: Schema["Watch"] | null }): ReactNode {
  if (!watch) {
    return (
      <Panel title="Watch">
        <Empty>A watch begins with the upgrade.</Empty>
      </Panel>
    );
  }
  const { baseline, samples } = watch;
  const span = { firstBlock: watch.first_block, blocks: watch.blocks };
  const seen = (
    <span className="muted small">
      {blocksWatched(watch)} · {watch.transactions_seen} transactions seen
    </span>
  );
  return (
    <Panel title="Watch" aside={seen}>
      {watch.harm && <p className="notice bad">{watch.harm.message}</p>}
      <div className="charts">
        <Chart
          {...span}
          title="Gas per call"
          unit="gas"
          shape="bars"
          values={samples.map(({ gas }) => gas)}
          baseline={baseline.gas}
        />
        {baseline.books.map(({ asset }, book) => (
          <Chart
            {...span}
            key={book}
            title={
              asset.type === "token"
                ? `Balance of ${asset.address.slice(0, 10)}…`
                : asset.type === "ether"
                  ? "Balance"
                  : "Supply"
            }
            unit={asset.type === "ether" ? "ether" : "tokens"}
            shape="line"
            values={samples.map(({ levels }) => levels[book]?.assets)}
            baseline={baseline.levels[book]?.assets}
          />
        ))}
        <Chart
          {...span}
          title="Reverts"
          unit="reverts"
          shape="bars"
          values={samples.map(({ reverts }) => reverts)}
          baseline={baseline.reverts / Math.max(baseline.blocks, 1)}
        />
      </div>
      <Bullets items={watch.alerts.map(({ message }) => message)} tone="warn" />
    </Panel>
  );
}
