import { useQueryClient } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { hasToken, keepToken } from "../api/client";
import { Problem } from "../components/States";

export function SignIn({ github }: { github?: string }): ReactNode {
  const queries = useQueryClient();
  return (
    <main className="sign-in">
      <form
        className="panel"
        onSubmit={(event) => {
          event.preventDefault();
          keepToken((new FormData(event.currentTarget).get("token") as string).trim());
          void queries.resetQueries();
        }}
      >
        <h1 className="brand">
          <img src="/logo.svg" alt="" width={30} height={30} /> Sign in to salve
        </h1>
        {github && (
          <a className="button" href={github}>
            Sign in with GitHub
          </a>
        )}
        <label className="field">
          Token
          <input name="token" type="password" required autoFocus pattern="[ -~]+" autoComplete="current-password" />
        </label>
        <Problem error={hasToken() ? new Error("That token is not valid here.") : null} />
        <button className="primary">Sign in</button>
      </form>
    </main>
  );
}
