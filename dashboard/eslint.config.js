// For all the JavaScript and TypeScript in the repository; it is run from the root.
import js from "@eslint/js";
import hooks from "eslint-plugin-react-hooks";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores(["target", "dashboard/dist", "dashboard/src/api/schema.d.ts"]),
  js.configs.recommended,
  { files: ["**/*.{js,cjs,mjs}"], languageOptions: { globals: globals.node } },
  { files: ["dashboard/tests/**"], languageOptions: { globals: globals.browser } },
  {
    files: ["dashboard/src/**/*.{ts,tsx}"],
    extends: [typescript.configs.strict, hooks.configs.flat.recommended],
    rules: { "@typescript-eslint/explicit-module-boundary-types": "error" },
  },
);
