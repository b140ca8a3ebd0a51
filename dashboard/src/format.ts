import type { Schema } from "./api/client";

/** `rolled_back` as "Rolled back". */
export function words(name: string): string {
  const spaced = name.replace(/[_-]/g, " ");
  return spaced.charAt(0).toUpperCase() + spaced.slice(1);
}

export const number = (value: number): string => value.toLocaleString(undefined, { maximumSignificantDigits: 7 });

export const percent = (share: number): string => `${Math.round(share * 100)}%`;

export const when = (time: string): string =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function duration(from: string, to: string): string {
  const seconds = (Date.parse(to) - Date.parse(from)) / 1000;
  return seconds < 1
    ? `${Math.max(1, Math.round(seconds * 1000))} ms`
    : seconds < 120
      ? `${seconds.toFixed(1)} s`
      : `${Math.round(seconds / 60)} min`;
}

/** The upgrade's own block has a sample too, and does not count. */
export const blocksWatched = ({ samples, blocks }: Schema["Watch"]): string =>
  `${Math.min(Math.max(samples.length - 1, 0), blocks)} of ${blocks} blocks`;
