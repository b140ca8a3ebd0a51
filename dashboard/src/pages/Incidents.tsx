import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { api, body, type Schema } from "../api/client";
import { useCanOperate, usePaged, useServices } from "../api/queries";
import { Badge } from "../components/Badge";
import { PageTitle } from "../components/Layout";
import { Problem } from "../components/States";
import { PagedTable } from "../components/Table";
import { number, when } from "../format";

export function Incidents(): ReactNode {
  const query = usePaged(
    "incidents",
    (page) => body(api.GET("/incidents", page)),
    (page) => page.incidents,
  );
  const apps = useServices().data?.filter((service) => !service.is_contract) ?? [];
  return (
    <>
      <PageTitle title="Incidents" detail="Alerts from your monitors and error trackers, with duplicates folded." />
      <PagedTable
        query={query}
        empty="No alert has arrived. Give a sender its secret, and point it at /webhooks/."
        columns={{
          Incident: ({ id, title }) => <Link href={`/incidents/${id}`}>{title || "Untitled"}</Link>,
          Urgency: ({ urgency }) => <Badge status={urgency} />,
          Status: ({ status }) => <Badge status={status} />,
          Service: ({ service }) => service,
          From: ({ source }) => source,
          Events: ({ count }) => number(count),
          "Last seen": ({ last_seen }) => when(last_seen),
        }}
      />
      {useCanOperate() && apps.length > 0 && <PasteLog apps={apps} />}
    </>
  );
}

function PasteLog({ apps }: { apps: Schema["ServiceEntry"][] }): ReactNode {
  const [, navigate] = useLocation();
  const report = useMutation({
    mutationFn: (form: FormData) =>
      body(
        api.POST("/incidents", { body: { service: form.get("service") as string, log: form.get("log") as string } }),
      ),
    onSuccess: ({ id }) => navigate(`/incidents/${id}`),
  });
  return (
    <form
      className="panel"
      onSubmit={(event) => {
        event.preventDefault();
        report.mutate(new FormData(event.currentTarget));
      }}
    >
      <h2>Repair from a log</h2>
      <label className="field">
        Log
        <textarea
          name="log"
          required
          rows={6}
          spellCheck={false}
          placeholder="The error with its stack trace. Secrets are redacted before it is stored."
        />
      </label>
      <Problem error={report.error} />
      <div className="row">
        <select name="service" aria-label="Service">
          {apps.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <button className="primary" disabled={report.isPending}>
          Repair
        </button>
      </div>
    </form>
  );
}
