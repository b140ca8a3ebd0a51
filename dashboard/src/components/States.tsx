import type { ReactNode } from "react";

export function Empty({ children }: { children: ReactNode }): ReactNode {
  return <p className="empty">{children}</p>;
}

export function Problem({ error, retry }: { error: Error | null; retry?: () => void }): ReactNode {
  return (
    error && (
      <div className="notice bad" role="alert">
        <span>{error.message}</span>
        {retry && <button onClick={retry}>Try again</button>}
      </div>
    )
  );
}

interface Query<T> {
  data: T | undefined;
  error: Error | null;
  refetch: () => unknown;
}

/** What was last read stays on the page under an error, so that an outage does not blank an incident's view. */
export function Loaded<T>({ query, children }: { query: Query<T>; children: (data: T) => ReactNode }): ReactNode {
  return (
    <>
      <Problem error={query.error} retry={() => query.refetch()} />
      {query.data !== undefined && children(query.data)}
      {query.data === undefined && !query.error && (
        <p className="empty" role="status">
          Loading…
        </p>
      )}
    </>
  );
}
