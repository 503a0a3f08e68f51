// The view options of the charts: the x axis, its range, smoothing and so on. The toolbar's form holds them, and the URL keeps them.

export class View {
  #form;
  #onChange;

  constructor(form, onChange) {
    this.#form = form;
    this.#onChange = onChange;
    const given = new URLSearchParams(location.search);
    for (const field of this.#fields) {
      if (!given.has(field.name)) continue;
      if (field.type === "checkbox") field.checked = true;
      else field.value = given.get(field.name);
      if (field.selectedIndex < 0) field.selectedIndex = 0;
    }
    form.addEventListener("submit", (event) => event.preventDefault());
    form.addEventListener("input", ({ target }) => (target.name === "x" ? this.zoom(null) : this.#changed()));
    form.querySelector("#unzoom").addEventListener("click", () => this.zoom(null));
    this.#read();
  }

  get #fields() {
    return [...this.#form.elements].filter((field) => field.name);
  }

  zoom(range) {
    const digits = range && Math.max(0, Math.min(20, 3 - Math.floor(Math.log10(range[1] - range[0]))));
    const { start, end } = this.#form.elements;
    [start.value, end.value] = range?.map((value) => Number(value.toFixed(digits))) ?? ["", ""];
    this.#changed();
  }

  #changed() {
    const address = new URL(location);
    for (const field of this.#fields) {
      const isDefault = field.type === "checkbox" ? !field.checked : field.value === (field.defaultValue ?? field.options[0].value);
      if (isDefault) address.searchParams.delete(field.name);
      else address.searchParams.set(field.name, field.value);
    }
    history.replaceState(null, "", address);
    this.#read();
    this.#onChange();
  }

  #read() {
    const { x, smoothing, log, find, centre, seeds, ...ends } = Object.fromEntries(new FormData(this.#form));
    const [start, end] = [ends.start, ends.end].map((text) => (text ? Number(text) : null));
    const isBackwards = end !== null && end <= (start ?? 0);
    Object.assign(this, { x, start, end: isBackwards ? null : end, smoothing: Number(smoothing), isLog: Boolean(log), find: find.toLowerCase(), centre });
    const parameters = { x, start, end: this.end, smoothing, centre, seeds };
    this.query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== null && value !== undefined)).toString();
    this.#form.elements.end.ariaInvalid = isBackwards;
    this.#form.querySelector("output").value = smoothing;
    this.#form.querySelector("#unzoom").disabled = start === null && end === null;
  }
}
