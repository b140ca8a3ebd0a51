import type { ReactNode } from "react";

import { words } from "../format";

const TONES = {
  good: ["healed", "clean", "pass", "accept", "merged", "open", "chosen"],
  bad: ["failed", "fail", "refuse", "unhealed", "frozen", "rolled_back", "high", "critical", "harm"],
  warn: ["awaiting_approval", "paused", "partial", "unproven", "not-run", "medium", "proposed", "withheld"],
  busy: ["running", "monitoring", "working", "opening", "in_pipeline"],
};

export function tone(status: string): string {
  return Object.entries(TONES).find(([, statuses]) => statuses.includes(status))?.[0] ?? "plain";
}

export function Badge({ status, children }: { status: string; children?: ReactNode }): ReactNode {
  return <span className={`badge ${tone(status)}`}>{children ?? words(status)}</span>;
}
