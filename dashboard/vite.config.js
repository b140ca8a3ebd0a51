import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

// `salve dev` refuses requests from another origin, so the development server presents them as its own.
const salve = "http://127.0.0.1:8000";
const api = { target: salve, changeOrigin: true, headers: { origin: salve } };

export default defineConfig({
  plugins: [react()],
  build: { license: { fileName: "licenses.md" }, assetsInlineLimit: 0 },
  server: { proxy: { "^/(heal|pipeline|session|kb|incidents|services|pull-requests|auth)": api } },
});
