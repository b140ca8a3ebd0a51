import type { ReactNode } from "react";

import type { Schema } from "../api/client";
import { blocksWatched, duration, words } from "../format";

const OFF_CHAIN: Schema["Stage"][] = ["detect", "route", "patch", "verify"];
const ON_CHAIN: Schema["Stage"][] = ["inspect", ...OFF_CHAIN, "rehearse", "approve", "upgrade", "monitor"];
const UNFINISHED: Schema["Status"][] = ["running", "awaiting_approval", "paused", "monitoring"];

export const isFinished = (pipeline: Schema["Pipeline"]): boolean => !UNFINISHED.includes(pipeline.status);

export function Stages({ pipeline }: { pipeline: Schema["Pipeline"] }): ReactNode {
  const begun = new Map(pipeline.stages.map((state) => [state.stage, state]));
  const stages = [
    ...(pipeline.contract_address ? ON_CHAIN : OFF_CHAIN),
    ...(begun.has("recover") ? (["recover"] as const) : []),
  ];
  const last = stages.findLastIndex((stage) => begun.has(stage));
  const watch = pipeline.watch;

  return (
    <ol className="stages" aria-label="Stages">
      {stages.map((stage, index) => {
        const state = begun.get(stage);
        const isOver = index < last || isFinished(pipeline);
        let look: string = state?.phase ?? (isOver ? "skipped" : "waiting");
        if (look === "started" && isOver) look = stage === "monitor" || index === last ? "stopped" : "finished";
        const progress = stage === "monitor" && watch && blocksWatched(watch);
        const timing =
          state && look === "finished"
            ? duration(state.started_at, state.updated_at)
            : look === "started"
              ? "running"
              : look;
        return (
          <li
            key={stage}
            className={look}
            title={state?.message}
            aria-current={look === "started" ? "step" : undefined}
          >
            <span className="dot" aria-hidden>
              {look === "finished" ? "✓" : look === "failed" ? "✕" : ""}
            </span>
            <strong>{words(stage)}</strong>
            <span className="muted small">{progress || timing}</span>
          </li>
        );
      })}
    </ol>
  );
}
