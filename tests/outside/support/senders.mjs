// Deliveries as each sender makes and signs them.
import { createHmac } from "node:crypto";

const SECRET = "a-secret-for-the-tests";
const hmac = (hash, secret, text) => createHmac(hash, secret).update(text).digest("hex");

const SIGNERS = {
  openzeppelin: (body, secret, sent) => ({
    "x-timestamp": `${sent}`,
    "x-signature": hmac("sha256", secret, body + sent),
  }),
  forta: (_, secret) => ({ authorization: `Bearer ${secret}` }),
  sentry: (body, secret) => ({
    "sentry-hook-resource": "event_alert",
    "sentry-hook-signature": hmac("sha256", secret, body),
  }),
  vercel: (body, secret) => ({ "x-vercel-signature": hmac("sha1", secret, body) }),
  supabase: (_, secret) => ({ authorization: secret }),
};

export const SOURCES = Object.keys(SIGNERS);
export const SECRETS = Object.fromEntries(SOURCES.map((source) => [`${source.toUpperCase()}_WEBHOOK_SECRET`, SECRET]));

export function signed(source, payload, { secret = SECRET, sent = Date.now() } = {}) {
  const body = typeof payload === "string" ? payload : JSON.stringify(payload);
  return { body, headers: { "content-type": "application/json", ...SIGNERS[source](body, secret, sent) } };
}

/** The `id`th event of one trouble with `subject`. */
export function alert(
  source,
  { id = 1, subject = "nothing", title = "Error: it broke", level = "error", frames = [] } = {},
) {
  const [type, ...value] = title.split(": ");
  const event = {
    event_id: `e${id}`,
    issue_id: "7",
    title,
    level,
    project: 1,
    url: `https://sentry.example/api/0/projects/team/${subject}/events/e${id}/`,
    web_url: "https://sentry.example/issues/7/",
    exception: { values: [{ type, value: value.join(": "), stacktrace: { frames } }] },
  };
  const forta = {
    hash: `0x${id}`,
    alertId: "DRAIN-1",
    name: title,
    severity: "HIGH",
    addresses: [subject],
    source: { bot: { id: "0xb" } },
  };
  return {
    openzeppelin: { title, body: `Transaction ${id} reached ${subject}` },
    forta: { alerts: [forta] },
    sentry: { action: "triggered", data: { event } },
    vercel: [
      { id: `${id}`, projectId: subject, level, message: `${title} for order ${id}` },
      { id: `i${id}`, level: "info", message: "fine" },
    ],
    supabase: {
      type: "INSERT",
      schema: "public",
      table: "errors",
      record: { id, level, message: title, service: subject },
      old_record: null,
    },
  }[source];
}
