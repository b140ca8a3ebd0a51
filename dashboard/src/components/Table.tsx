import type { UseInfiniteQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { Empty, Loaded } from "./States";

type Columns<T> = Record<string, (item: T) => ReactNode>;

export function Table<T>({ items, columns, empty }: { items: T[]; columns: Columns<T>; empty: ReactNode }): ReactNode {
  if (items.length === 0) return <Empty>{empty}</Empty>;
  return (
    <table className="list">
      <thead>
        <tr>
          {Object.keys(columns).map((name) => (
            <th key={name}>{name}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {items.map((item, index) => (
          <tr key={index}>
            {Object.entries(columns).map(([name, cell]) => (
              <td key={name} data-label={name}>
                {cell(item)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export function PagedTable<T>({
  query,
  ...table
}: {
  query: UseInfiniteQueryResult<T[]>;
  columns: Columns<T>;
  empty: ReactNode;
}): ReactNode {
  return (
    <Loaded query={query}>
      {(items) => (
        <div className="panel">
          <Table items={items} {...table} />
          {query.hasNextPage && (
            <button onClick={() => query.fetchNextPage()} disabled={query.isFetchingNextPage}>
              Show older
            </button>
          )}
        </div>
      )}
    </Loaded>
  );
}
