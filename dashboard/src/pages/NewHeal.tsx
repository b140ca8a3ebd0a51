import { useMutation } from "@tanstack/react-query";
import { useState, type DragEvent, type ReactNode } from "react";
import { useLocation } from "wouter";

import { api, body } from "../api/client";
import { useSession } from "../api/queries";
import { PageTitle } from "../components/Layout";
import { Problem } from "../components/States";

export function NewHeal(): ReactNode {
  const [source, setSource] = useState("");
  const [files, setFiles] = useState<Record<string, string>>({});
  const [, navigate] = useLocation();
  const hasChain = Boolean(useSession().data?.network);
  const names = Object.keys(files);
  const start = useMutation({
    mutationFn: (form: FormData) => {
      const text = (name: string): string | undefined => (form.get(name) as string | null)?.trim() || undefined;
      const code = names.length > 0 ? { sources: files } : { contract_source: source };
      const tvl = text("tvl");
      return body(
        api.POST("/heal", {
          body: { ...code, contract_address: text("address"), tvl_estimate: tvl ? Number(tvl) : undefined },
        }),
      );
    },
    onSuccess: ({ pipeline_id }) => navigate(`/pipelines/${pipeline_id}`),
  });

  async function take(chosen: FileList | null): Promise<void> {
    const read = await Promise.all([...(chosen ?? [])].map(async (file) => [file.name, await file.text()] as const));
    setFiles((known) => ({ ...known, ...Object.fromEntries(read) }));
  }
  function drop(event: DragEvent): void {
    if (event.dataTransfer.files.length === 0) return;
    event.preventDefault();
    void take(event.dataTransfer.files);
  }

  return (
    <>
      <PageTitle
        title="Heal a contract"
        detail="salve finds the bug, reproduces it, patches it, and proves the patch through five gates."
      />
      <form
        className="panel"
        onDragOver={(event) => event.preventDefault()}
        onDrop={drop}
        onSubmit={(event) => {
          event.preventDefault();
          start.mutate(new FormData(event.currentTarget));
        }}
      >
        {names.length > 0 ? (
          <div className="notice spread">
            <code>{names.join(", ")}</code>
            <button type="button" onClick={() => setFiles({})}>
              Clear
            </button>
          </div>
        ) : (
          <label className="field">
            Solidity source
            <textarea
              required
              autoFocus
              rows={16}
              spellCheck={false}
              placeholder="Paste a contract, or drop its files here. OpenZeppelin imports resolve by themselves."
              value={source}
              onChange={(event) => setSource(event.target.value)}
            />
          </label>
        )}
        <label className="field">
          Or choose files
          <input type="file" accept=".sol" multiple onChange={(event) => take(event.target.files)} />
        </label>
        <div className="halves">
          <label className="field">
            Proxy address
            <input
              name="address"
              disabled={!hasChain}
              pattern="\s*0x[0-9a-fA-F]{40}\s*"
              placeholder="0x…"
              spellCheck={false}
            />
            <span className="muted small">
              {hasChain ? "Without one, the pipeline stops after the gates." : "This server has no chain."}
            </span>
          </label>
          <label className="field">
            Value at stake, in US dollars
            <input name="tvl" type="number" min={0} />
            <span className="muted small">A million or more takes the slow route, with more fuzzing.</span>
          </label>
        </div>
        <Problem error={start.error} />
        <div className="row">
          <button className="primary" disabled={start.isPending}>
            Start
          </button>
        </div>
      </form>
    </>
  );
}
