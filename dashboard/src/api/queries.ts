import { useInfiniteQuery, useQuery, type UseInfiniteQueryResult, type UseQueryResult } from "@tanstack/react-query";

import { api, body, type Schema } from "./client";

export const LIVE_MS = 1500;

export function useSession(): UseQueryResult<Schema["Session"]> {
  return useQuery({ queryKey: ["session"], queryFn: () => body(api.GET("/session")), staleTime: 60_000 });
}

export function useCanOperate(): boolean {
  return useSession().data?.scope === "operate";
}

export function useServices(): UseQueryResult<Schema["ServiceEntry"][]> {
  return useQuery({ queryKey: ["services"], queryFn: () => body(api.GET("/services")) });
}

/** A list that is read a page at a time, and kept fresh. */
export function usePaged<Page extends { next_cursor?: number | null }, Item>(
  name: string,
  fetchPage: (options: { params: { query: { cursor?: number } } }) => Promise<Page>,
  items: (page: Page) => Item[],
): UseInfiniteQueryResult<Item[]> {
  return useInfiniteQuery({
    queryKey: [name],
    queryFn: ({ pageParam }) => fetchPage({ params: { query: { cursor: pageParam } } }),
    initialPageParam: undefined as number | undefined,
    getNextPageParam: (page) => page.next_cursor,
    select: ({ pages }) => pages.flatMap(items),
    refetchInterval: LIVE_MS,
  });
}
