import js from "@eslint/js";
import globals from "globals";

const AS_HTML = "Users' text must stay text. Build elements with dom.js.";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: { ...globals.browser, Chart: "readonly" } },
    rules: {
      eqeqeq: ["error", "smart"],
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: AS_HTML })),
      ],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
