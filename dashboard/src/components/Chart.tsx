import { useState, type PointerEvent, type ReactNode } from "react";

import { number } from "../format";

const [WIDTH, HEIGHT, TOP, BOTTOM] = [320, 110, 8, 104];

interface Props {
  title: string;
  unit: string;
  /** One for each block so far; null where there was nothing to measure. */
  values: (number | null | undefined)[];
  firstBlock: number;
  blocks: number;
  baseline?: number | null;
  shape: "line" | "bars";
}

export function Chart({ title, unit, values, firstBlock, blocks, baseline, shape }: Props): ReactNode {
  const [pointed, setPointed] = useState<number>();
  const points = values.flatMap((value, index) => (value === null || value === undefined ? [] : [{ value, index }]));
  const slots = Math.max(blocks, values.length);
  const highest = Math.max(baseline ?? 0, ...points.map(({ value }) => value)) * 1.15 || 1;
  const x = (index: number): number => ((index + 0.5) / slots) * WIDTH;
  const y = (value: number): number => BOTTOM - (value / highest) * (BOTTOM - TOP);
  const line = points.map(({ value, index }) => `${x(index)},${y(value)}`).join(" ");
  const shown = points.find(({ index }) => index === pointed) ?? points.at(-1);
  const point = (event: PointerEvent<SVGElement>): void => {
    const box = event.currentTarget.getBoundingClientRect();
    setPointed(Math.floor(((event.clientX - box.left) / box.width) * slots));
  };
  const reading = shown ? `${number(shown.value)} ${unit}` : "No calls yet";
  const base = baseline === null || baseline === undefined ? "no baseline" : `baseline ${number(baseline)}`;

  return (
    <figure className="chart">
      <figcaption>
        <span className="muted small">
          {title}
          {shown && ` · block ${firstBlock + shown.index}`}
        </span>
        <strong>{reading}</strong>
      </figcaption>
      <svg
        viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
        role="img"
        aria-label={`${title}: ${reading}, ${base}`}
        onPointerMove={point}
        onPointerLeave={() => setPointed(undefined)}
      >
        <rect
          className="unread"
          x={(values.length / slots) * WIDTH}
          y={TOP}
          width={(1 - values.length / slots) * WIDTH}
          height={BOTTOM - TOP}
        />
        <line className="axis" x2={WIDTH} y1={BOTTOM} y2={BOTTOM} />
        {shape === "line" && shown && (
          <polygon
            className="area"
            points={`${x(points[0]?.index ?? 0)},${BOTTOM} ${line} ${x(points.at(-1)?.index ?? 0)},${BOTTOM}`}
          />
        )}
        {shape === "line" && <polyline className="line" points={line} />}
        {shape === "bars" &&
          points.map(({ value, index }) => (
            <line key={index} className="bar" x1={x(index)} x2={x(index)} y1={BOTTOM} y2={y(value)} />
          ))}
        {typeof baseline === "number" && <line className="baseline" x2={WIDTH} y1={y(baseline)} y2={y(baseline)} />}
      </svg>
      <div className="spread muted small">
        <span>{firstBlock}</span>
        <span>┄ {base}</span>
        <span>{firstBlock + slots - 1}</span>
      </div>
    </figure>
  );
}
