import { useEffect, useState, type ReactNode } from "react";

const KEY = "salve-theme";

export function ThemeToggle(): ReactNode {
  const [chosen, setChosen] = useState(localStorage.getItem(KEY));
  useEffect(() => {
    document.documentElement.dataset.theme = chosen ?? "system";
  }, [chosen]);
  const isDark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const other = isDark ? "light" : "dark";
  const choose = (): void => {
    localStorage.setItem(KEY, other);
    setChosen(other);
  };
  return (
    <button className="icon" onClick={choose} aria-label={`Switch to the ${other} theme`}>
      <svg viewBox="0 0 20 20" width={16} height={16} aria-hidden>
        <circle cx={10} cy={10} r={8} fill="none" stroke="currentColor" strokeWidth={1.8} />
        <path d="M10 2a8 8 0 0 1 0 16z" fill="currentColor" />
      </svg>
    </button>
  );
}
