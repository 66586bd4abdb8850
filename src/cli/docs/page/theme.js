// The light or dark theme. It follows the system until the user chooses one.
import { byId } from "./elements.js";

const THEME_KEY = "elt-theme";
const darkScheme = matchMedia("(prefers-color-scheme: dark)");

/** @type {string | null} */
let chosenTheme = null;
try {
  chosenTheme = localStorage.getItem(THEME_KEY);
} catch {
  // A sandboxed frame has no storage.
}

const isDark = () => (chosenTheme ? chosenTheme === "dark" : darkScheme.matches);

function applyTheme() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", String(isDark()));
}

export function switchTheme() {
  chosenTheme = isDark() ? "light" : "dark";
  applyTheme();
  try {
    localStorage.setItem(THEME_KEY, chosenTheme);
  } catch {
    // Without storage, the choice lasts until the page is loaded again.
  }
}

darkScheme.addEventListener("change", applyTheme);
applyTheme();
