import { QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Router } from "wouter";
import { useHashLocation } from "wouter/use-hash-location";

import { ApiError } from "./api/client";
import { App } from "./App";
import "./styles/theme.css";
import "./styles/layout.css";
import "./styles/controls.css";
import "./styles/pipeline.css";
import "./styles/code.css";

// The server's refusals do not pass by themselves; a dropped connection may.
const retry = (failures: number, error: Error): boolean => !(error instanceof ApiError) && failures < 2;
const queries = new QueryClient({
  defaultOptions: { queries: { retry, networkMode: "always" }, mutations: { networkMode: "always" } },
});

createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <QueryClientProvider client={queries}>
      <Router hook={useHashLocation}>
        <App />
      </Router>
    </QueryClientProvider>
  </StrictMode>,
);
