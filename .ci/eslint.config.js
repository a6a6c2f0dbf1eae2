import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/target/", "**/node_modules/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  {
    // Pages include these as plain scripts, and tsc checks the names that they share.
    files: ["crates/*/viewer/*.js"],
    languageOptions: { sourceType: "script", globals: globals.browser },
    rules: { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] },
  },
  {
    // Tests run in Node, and pass functions into the page.
    ignores: ["crates/*/viewer/*.js"],
    languageOptions: { globals: { ...globals.node, ...globals.browser } },
  },
];
