import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["report/**/*.js"], languageOptions: { sourceType: "script", globals: { ...globals.browser, uPlot: "readonly" } } },
  { files: ["tests/**/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
