import { useMutation, useQuery, useQueryClient } from "@tanstack/react-query";
import { useEffect, useRef, useState, type ReactNode } from "react";

import { api, body, byId, type Schema } from "../api/client";
import { useSession } from "../api/queries";
import { hasWallet, signWithWallet } from "../api/wallet";
import { Badge } from "../components/Badge";
import { Diff } from "../components/Diff";
import { Bullets, Folded } from "../components/Layout";
import { Loaded, Problem } from "../components/States";
import { Handover } from "./Deployment";
import { isFinished } from "./Stages";

const ACTIONS = {
  upgrade: {
    route: "approve",
    label: "Approve",
    look: "primary",
    effect: "Deploys the patch, and approves one recovery during its watch.",
  },
  reject: { route: "reject", label: "Reject", look: "", effect: "Ends the pipeline. Nothing is sent." },
  pause: { route: "pause", label: "Pause", look: "", effect: "Holds the pipeline, not the contract. A watch goes on." },
  resume: { route: "resume", label: "Resume", look: "primary", effect: "Lets the pipeline go on." },
  rollback: {
    route: "force-rollback",
    label: "Force rollback",
    look: "danger",
    effect: "Returns the proxy to its previous code.",
  },
  freeze: {
    route: "freeze",
    label: "Freeze",
    look: "danger",
    effect: "Stops every change of state in the contract. Views keep answering.",
  },
  unfreeze: {
    route: "unfreeze",
    label: "Unfreeze",
    look: "danger",
    effect: "Returns the contract to the code that was frozen.",
  },
} as const;

function available(pipeline: Schema["Pipeline"]): Schema["Command"][] {
  const { status } = pipeline;
  const possible: Record<Schema["Command"], unknown> = {
    upgrade: status === "awaiting_approval" && pipeline.approval,
    reject: status === "awaiting_approval",
    pause: !isFinished(pipeline) && status !== "paused",
    resume: status === "paused",
    rollback: pipeline.upgrade && status !== "rolled_back" && status !== "frozen",
    freeze: pipeline.proxy && status !== "frozen",
    unfreeze: status === "frozen",
  };
  return (Object.keys(possible) as Schema["Command"][]).filter((action) => possible[action]);
}

export function Actions({ pipeline }: { pipeline: Schema["Pipeline"] }): ReactNode {
  const [action, setAction] = useState<Schema["Command"]>();
  const session = useSession().data;
  if (session?.scope !== "operate" || !pipeline.contract_address) return null;
  return (
    <>
      {available(pipeline).map((name) => (
        <button key={name} className={ACTIONS[name].look} onClick={() => setAction(name)}>
          {ACTIONS[name].label}
        </button>
      ))}
      {action && (
        <Signing
          id={pipeline.pipeline_id}
          action={action}
          approvers={session.approvers}
          close={() => setAction(undefined)}
        />
      )}
    </>
  );
}

interface SigningProps {
  id: string;
  action: Schema["Command"];
  approvers: Schema["Approver"][];
  close: () => void;
}

function Signing({ id, action, approvers, close }: SigningProps): ReactNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  const [pasted, setPasted] = useState("");
  const queries = useQueryClient();
  const request = useQuery({
    queryKey: ["approval", id, action],
    queryFn: () => body(api.GET("/pipeline/{id}/approval", { params: { path: { id }, query: { action } } })),
    gcTime: 0,
    refetchOnWindowFocus: false,
  });
  const sign = useMutation({
    mutationFn: async (signature: () => string | Promise<string>) =>
      body(
        api.POST(`/pipeline/{id}/${ACTIONS[action].route}`, { ...byId(id), body: { approver_1: await signature() } }),
      ),
    onSuccess: () => queries.invalidateQueries({ queryKey: ["pipeline", id] }),
  });
  const signed = sign.data?.signed_by ?? request.data?.signed_by ?? [];
  const isBusy = sign.isPending || signed.length >= 2 || sign.data?.done;

  return (
    <dialog ref={dialog} onClose={close} aria-label={ACTIONS[action].label}>
      <div className="stack">
        <div className="spread">
          <h2>{ACTIONS[action].label}</h2>
          <button onClick={() => dialog.current?.close()}>Close</button>
        </div>
        <p>{ACTIONS[action].effect} It takes two approvers.</p>
        <Loaded query={request}>
          {({ diff, evidence, gaps, reopens, typed_data }) => (
            <>
              <Bullets
                items={reopens.map(
                  (bug) => `This reopens ${bug.class} in ${bug.contract}.${bug.function}: ${bug.message}`,
                )}
                tone="bad"
              />
              {action === "upgrade" && (
                <>
                  <Bullets items={gaps} tone="warn" />
                  <Diff diff={diff} />
                  <Folded title="Evidence">{evidence}</Folded>
                </>
              )}
              <Folded title="The message to sign">{JSON.stringify(typed_data, null, 2)}</Folded>
              <ul className="approvers">
                {approvers.map(({ name, address, signs_by_name }) => (
                  <li key={name} className="spread">
                    <span>
                      {name} <code className="muted">{address}</code>
                    </span>
                    {signed.includes(name) ? (
                      <Badge status="pass">Signed</Badge>
                    ) : (
                      signs_by_name && (
                        <button disabled={isBusy} onClick={() => sign.mutate(() => name)}>
                          Sign as {name}
                        </button>
                      )
                    )}
                  </li>
                ))}
              </ul>
              <div className="row">
                <button
                  className="primary"
                  disabled={isBusy || !hasWallet()}
                  onClick={() => sign.mutate(() => signWithWallet(typed_data))}
                >
                  {hasWallet() ? "Sign with wallet" : "No wallet in this browser"}
                </button>
                <input
                  className="grow"
                  aria-label="A signature made elsewhere"
                  placeholder="or paste a signature, 0x…"
                  value={pasted}
                  onChange={(event) => setPasted(event.target.value.trim())}
                />
                <button disabled={isBusy || !pasted} onClick={() => sign.mutate(() => pasted)}>
                  Add
                </button>
              </div>
            </>
          )}
        </Loaded>
        <Problem error={sign.error} />
        {sign.data && (
          <p className={`notice ${sign.data.done ? "good" : "warn"}`} role="status">
            {sign.data.message}
          </p>
        )}
        {sign.data?.handover && <Handover handover={sign.data.handover} />}
      </div>
    </dialog>
  );
}
