import { Fragment, useEffect, useId, type ReactNode } from "react";

/** salve's messages mark code with backticks. */
export function Message({ children }: { children: string }): ReactNode {
  return children.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part));
}

export function PageTitle({
  title,
  badge,
  detail,
  children,
}: {
  title: string;
  badge?: ReactNode;
  detail?: string;
  children?: ReactNode;
}): ReactNode {
  useEffect(() => {
    document.title = `${title} · salve`;
  }, [title]);
  return (
    <div className="page-title">
      <div>
        <div className="row">
          <h1>{title}</h1>
          <span role="status">{badge}</span>
        </div>
        {detail && (
          <p className="muted prose">
            <Message>{detail}</Message>
          </p>
        )}
      </div>
      <div className="row">{children}</div>
    </div>
  );
}

export function Panel({
  title,
  aside,
  children,
}: {
  title: string;
  aside?: ReactNode;
  children: ReactNode;
}): ReactNode {
  const id = useId();
  return (
    <section className="panel" aria-labelledby={id}>
      <header>
        <h2 id={id}>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

/** Names and values. A fact with no value is left out. */
export function Facts({ facts }: { facts: Record<string, ReactNode> }): ReactNode {
  const known = Object.entries(facts).filter(([, value]) => value || value === 0);
  return (
    <dl className="facts">
      {known.map(([name, value]) => (
        <Fragment key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </Fragment>
      ))}
    </dl>
  );
}

export function Bullets({ items, tone }: { items: string[]; tone?: string }): ReactNode {
  return (
    items.length > 0 && (
      <ul className={`bullets ${tone ? `notice ${tone}` : ""}`}>
        {items.map((item, index) => (
          <li key={index}>
            <Message>{item}</Message>
          </li>
        ))}
      </ul>
    )
  );
}

export function Text({ children }: { children: string }): ReactNode {
  return (
    <pre className="text" tabIndex={0}>
      {children}
    </pre>
  );
}

export function Folded({ title, children }: { title: string; children: string }): ReactNode {
  return (
    <details>
      <summary>{title}</summary>
      <Text>{children}</Text>
    </details>
  );
}

/** A link that came from outside is followed only if it is to a web page. */
export function Outside({ href, children }: { href?: string | null; children: ReactNode }): ReactNode {
  return (
    href &&
    /^https?:\/\//.test(href) && (
      <a href={href} target="_blank" rel="noreferrer">
        {children} ↗
      </a>
    )
  );
}
