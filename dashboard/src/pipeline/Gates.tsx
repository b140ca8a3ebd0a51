import type { ReactNode } from "react";

import type { Schema } from "../api/client";
import { Badge, tone } from "../components/Badge";
import { Bullets, Facts, Message } from "../components/Layout";
import { words } from "../format";
import { Calls } from "./Calls";

const NAMES = ["closed", "compiles", "compatible", "not a bad fix", "behaviour kept"];
const SIGNS = { pass: "✓", fail: "✕", "not-run": "–" };

const inOrder = (gates: Schema["Gate"][]): { name: string; gate?: Schema["Gate"] }[] =>
  NAMES.map((name, index) => ({ name, gate: gates.find(({ gate }) => gate === index + 1) }));

export function GateBadges({ gates }: { gates: Schema["Gate"][] }): ReactNode {
  return (
    <span className="gate-badges">
      {inOrder(gates).map(({ name, gate }, index) => (
        <span
          key={name}
          className={`badge ${tone(gate?.status ?? "")}`}
          role="img"
          aria-label={`Gate ${index + 1}, ${name}: ${gate?.status ?? "no result"}`}
        >
          {index + 1} {gate ? SIGNS[gate.status] : "·"}
        </span>
      ))}
    </span>
  );
}

export function Gates({ gates, isRunning }: { gates: Schema["Gate"][]; isRunning: boolean }): ReactNode {
  return (
    <ol className="gates" aria-label="Gates">
      {inOrder(gates).map(({ name, gate }, index) => (
        <li key={name}>
          <strong>
            {index + 1}. {words(name)}
          </strong>
          <Badge status={gate?.status ?? (isRunning ? "running" : "not-run")} />
          <div className="stack">
            {gate && (
              <p className="prose">
                <Message>{gate.detail}</Message>
              </p>
            )}
            {gate?.counterexample && (
              <div className="notice bad stack">
                <Calls calls={gate.counterexample.calls} />
                <Facts facts={{ "Old code": gate.counterexample.old, "New code": gate.counterexample.new }} />
              </div>
            )}
            <Bullets items={gate?.not_checked.map((gap) => `Not checked: ${gap}`) ?? []} />
          </div>
        </li>
      ))}
    </ol>
  );
}
