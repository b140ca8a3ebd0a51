import { EventSourceParserStream } from "eventsource-parser/stream";
import { useEffect, useState } from "react";

import { api, byId, type Schema } from "./client";

type Event = Schema["RecordedEvent"];

const RECONNECT_MS = 1500;

/** A pipeline's events. Not an EventSource, which cannot send a token. A finished pipeline can speak again, after a rollback. */
export function useEvents(id: string): Event[] {
  const [events, setEvents] = useState<Event[]>([]);
  useEffect(() => {
    const closing = new AbortController();
    let last = 0;
    async function read(): Promise<void> {
      const headers = { "Last-Event-ID": String(last) };
      const { data } = await api.GET("/pipeline/{id}/stream", {
        ...byId(id),
        headers,
        parseAs: "stream",
        signal: closing.signal,
      });
      const reader = data?.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream()).getReader();
      for (let next = await reader?.read(); next && !next.done; next = await reader?.read()) {
        const event = JSON.parse(next.value.data) as Event;
        last = event.id;
        setEvents((known) => (known.length < event.id ? [...known, event] : known));
      }
    }
    void (async () => {
      while (!closing.signal.aborted) {
        // The page's own request for the pipeline reports a server that is away.
        await read().catch(() => undefined);
        await new Promise((resume) => setTimeout(resume, RECONNECT_MS));
      }
    })();
    return () => closing.abort();
  }, [id]);
  return events;
}
