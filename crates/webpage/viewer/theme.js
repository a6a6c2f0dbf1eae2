// Light or dark: as the system has it, until the user chooses. It announces each "change".

class Theme extends EventTarget {
  #system = matchMedia("(prefers-color-scheme: dark)");
  /** `light`, `dark`, or empty to follow the system. */
  choice = "";

  constructor() {
    super();
    this.#system.onchange = () => this.choose(this.choice);
    byId("theme")?.addEventListener("click", () => this.choose(this.isDark ? "light" : "dark"));
    this.choose("");
  }

  get isDark() {
    return this.choice === "" ? this.#system.matches : this.choice === "dark";
  }

  /** @param {string} choice */
  choose(choice) {
    this.choice = choice;
    document.documentElement.dataset.theme = this.isDark ? "dark" : "light";
    this.dispatchEvent(new Event("change"));
  }
}

const theme = new Theme();
