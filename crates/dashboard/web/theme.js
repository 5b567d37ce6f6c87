// The light or dark theme. It is the reader's choice rather than part of a view, so the browser stores it.

import { queryElement } from "./dom.js";

const THEME_STORAGE_KEY = "jobsize-theme";

/** Calls `access`, unless the browser denies storage to this page. @param {(storage: Storage) => unknown} access */
function accessStorage(access) {
  try {
    access(localStorage);
  } catch {
    // The theme then lasts until the next reload.
  }
}

export function initThemeToggle() {
  const [button, { dataset }] = [queryElement("#theme"), document.documentElement];
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const getNextTheme = () => ((dataset.theme ? dataset.theme === "dark" : prefersDark.matches) ? "light" : "dark");
  const updateLabel = () => (button.textContent = getNextTheme() === "dark" ? "Dark" : "Light");
  accessStorage((storage) => (dataset.theme = storage.getItem(THEME_STORAGE_KEY) ?? ""));
  button.addEventListener("click", () => {
    const theme = (dataset.theme = getNextTheme());
    accessStorage((storage) => storage.setItem(THEME_STORAGE_KEY, theme));
    updateLabel();
  });
  prefersDark.addEventListener("change", updateLabel);
  button.hidden = false;
  updateLabel();
}
