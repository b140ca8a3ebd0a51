import type { ReactNode } from "react";
import { Link, Redirect, Route, Switch, useLocation } from "wouter";

import { ApiError, signOut, type Schema } from "./api/client";
import { useSession } from "./api/queries";
import { Empty, Loaded } from "./components/States";
import { ThemeToggle } from "./components/ThemeToggle";
import { IncidentPage } from "./pages/IncidentPage";
import { Incidents } from "./pages/Incidents";
import { Knowledge } from "./pages/Knowledge";
import { NewHeal } from "./pages/NewHeal";
import { PipelinePage } from "./pages/PipelinePage";
import { Pipelines } from "./pages/Pipelines";
import { PullRequestPage, PullRequests } from "./pages/PullRequests";
import { SignIn } from "./pages/SignIn";

const SECTIONS = [
  ["/pipelines", "Pipelines"],
  ["/incidents", "Incidents"],
  ["/pull-requests", "Pull requests"],
  ["/knowledge", "Knowledge base"],
] as const;

export function App(): ReactNode {
  const session = useSession();
  if (session.error instanceof ApiError && session.error.status === 401) {
    return <SignIn github={session.error.signIn} />;
  }
  return (
    <>
      <Header session={session.data} />
      <main>
        <Loaded query={session}>
          {() => (
            <Switch>
              <Route path="/pipelines" component={Pipelines} />
              <Route path="/pipelines/new" component={NewHeal} />
              <Route path="/pipelines/:id">{({ id }) => <PipelinePage key={id} id={id} />}</Route>
              <Route path="/incidents" component={Incidents} />
              <Route path="/incidents/:id">{({ id }) => <IncidentPage id={id} />}</Route>
              <Route path="/pull-requests" component={PullRequests} />
              <Route path="/pull-requests/:id">{({ id }) => <PullRequestPage id={id} />}</Route>
              <Route path="/knowledge" component={Knowledge} />
              <Route path="/">
                <Redirect to="/pipelines" replace />
              </Route>
              <Route>
                <Empty>There is no such page.</Empty>
              </Route>
            </Switch>
          )}
        </Loaded>
      </main>
    </>
  );
}

function Header({ session }: { session?: Schema["Session"] }): ReactNode {
  const [location] = useLocation();
  const network = session?.network;
  return (
    <header className="top">
      <Link href="/pipelines" className="brand">
        <img src="/logo.svg" alt="" width={26} height={26} /> salve
      </Link>
      <nav aria-label="Sections">
        {SECTIONS.map(([path, name]) => (
          <Link key={path} href={path} aria-current={location.startsWith(path) ? "page" : undefined}>
            {name}
          </Link>
        ))}
      </nav>
      <div className="row">
        {session && (
          <span className="muted small">
            {network ? `${network.local ? "Local chain" : "Chain"} ${network.chain_id}` : "No chain"}
            {session.mode === "serve" && ` · ${session.caller} (${session.scope})`}
          </span>
        )}
        <ThemeToggle />
        {session?.mode === "serve" && <button onClick={signOut}>Sign out</button>}
      </div>
    </header>
  );
}
