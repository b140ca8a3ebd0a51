import type { ReactNode } from "react";

import type { Schema } from "../api/client";
import { number } from "../format";

function sent(wei: string): string {
  return wei.length > 12 ? `${number(Number(wei) / 1e18)} ether` : `${wei} wei`;
}

export function Calls({ calls }: { calls: Schema["CallStep"][] }): ReactNode {
  return (
    <ol className="calls">
      {calls.map(({ caller, call, value, note }, index) => (
        <li key={index}>
          <span className="muted">{caller}</span> <code>{call}</code>
          {Number(value) > 0 && ` with ${sent(value)}`}
          {note && <em> {note}</em>}
        </li>
      ))}
    </ol>
  );
}
