import createClient from "openapi-fetch";

import type { components, paths } from "./schema";

export type Schema = components["schemas"];

const TOKEN = "salve-token";

export class ApiError extends Error {
  constructor(
    message: string,
    readonly status: number,
    readonly signIn?: string,
  ) {
    super(message);
  }
}

/** A token lasts as long as its tab. */
export function keepToken(token: string): void {
  sessionStorage.setItem(TOKEN, token);
}

export function hasToken(): boolean {
  return sessionStorage.getItem(TOKEN) !== null;
}

export async function signOut(): Promise<void> {
  sessionStorage.removeItem(TOKEN);
  await fetch("/auth/sign-out", { method: "POST" });
  location.reload();
}

export const api = createClient<paths>();

api.use({
  onRequest({ request }) {
    const token = sessionStorage.getItem(TOKEN);
    if (token) request.headers.set("Authorization", `Bearer ${token}`);
  },
  onError: () => new Error("The server does not answer. Check that salve is running."),
});

/** The body of a reply, or its error thrown. */
export async function body<T>(
  reply: Promise<{ data?: T; error?: Schema["ApiError"]; response: Response }>,
): Promise<T> {
  const { data, error, response } = await reply;
  if (response.ok) return data as T;
  throw new ApiError(
    error?.error ?? `The server answered ${response.status}.`,
    response.status,
    error?.sign_in ?? undefined,
  );
}

export const byId = (id: string): { params: { path: { id: string } } } => ({ params: { path: { id } } });
