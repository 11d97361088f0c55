// Making elements. Every string becomes a text node, so that no name can become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (name === "value" || name === "checked") continue;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  for (const name of ["value", "checked"]) if (attributes?.[name] != null) element[name] = attributes[name];
  return element;
}

const present = (children) => [children].flat(9).filter((child) => child || child === 0);

/** h("div.card.wide", {title: "…"}, children…); the attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : null;
  const element = fill(document.createElement(tag), attributes, rest);
  element.classList.add(...classes.filter(Boolean));
  return element;
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** New content, with the keyboard's focus back on the control of the same label, or else in the same place. */
export function show(parent, ...children) {
  const controls = () => [...parent.querySelectorAll("button, input, select, a, [tabindex]")];
  const focused = document.activeElement, place = parent.contains(focused) ? controls().indexOf(focused) : -1;
  parent.replaceChildren(...present(children));
  if (place < 0) return;
  const label = focused.getAttribute("aria-label");
  // After the plots have drawn their handles.
  queueMicrotask(() => controls().find((each, at) => (label ? each.getAttribute("aria-label") === label : at === place))?.focus({ preventScroll: true }));
}

/** Whether `key` differs from the one last given for this owner. */
export function isNew(owner, key) {
  const before = owner.shownKey;
  owner.shownKey = JSON.stringify(key);
  return owner.shownKey !== before;
}

export const button = (look, label, onclick, attributes) =>
  h(`button.${look}`, { type: "button", onclick, ...attributes }, label);

export const iconButton = (sign, label, onclick, disabled = false) =>
  button("icon", sign, onclick, { title: label, "aria-label": label, disabled });

export const select = (label, choices, value, onchange) =>
  h("select", { "aria-label": label, value, onchange: (event) => onchange(event.target.value) },
    choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]))
      .map(([key, text]) => h("option", { value: key }, text)));

export const checkbox = (label, checked, onchange) =>
  h("input", { type: "checkbox", "aria-label": label, checked, onchange: (event) => onchange(event.target.checked) });

export const textField = (label, value, onchange, placeholder = "") =>
  h("input", {
    type: "text", "aria-label": label, value, placeholder, spellcheck: "false",
    onchange: (event) => onchange(event.target.value.trim()),
  });

/** Buttons of which one is chosen; `choices` maps keys to labels. */
export const segments = (choices, chosen, choose, look = "segments") =>
  h(`span.${look}`, Object.entries(choices).map(([key, label]) =>
    button("", label, () => choose(key), { "aria-pressed": String(key === chosen), "aria-label": label })));

export const stepper = (label, value, least, set) =>
  h("span.stepper",
    iconButton("−", `${label}: one less`, () => set(-1), value <= least),
    h("output", { "aria-label": label }, value),
    iconButton("+", `${label}: one more`, () => set(1)));

export const empty = (title, text, ...actions) => h("div.empty", h("h2", title), h("p", text), actions);

export function bar(share) {
  return h("span.bar", h(share == null ? "i.unknown" : "i", {
    // The delay keeps the motion going when the bar is drawn anew.
    style: share == null ? { animationDelay: `-${performance.now()}ms` } : { width: `${100 * share}%` },
  }));
}

export const loading = (text, share) => h("div.empty", bar(share), h("p", text));

export const mistakeList = (mistakes) =>
  mistakes.map((each) => h("p.mistake", h("b", each.message), " ", each.code === "bug" ? h("pre", each.remedy) : each.remedy));

/** A modal dialog. `build(close)` gives its content, and the promise has what `close` was given. */
export function dialog(title, build, look = "") {
  return new Promise((resolve) => {
    const box = h(`dialog.${look}`, { "aria-label": title, onclose: () => close() });
    const close = (value) => { box.close(); box.remove(); resolve(value); };
    box.addEventListener("mousedown", (event) => event.target === box && close());
    box.append(h("div.inside", h("div.head", h("h2", title), iconButton("×", "Close", () => close())), build(close)));
    document.body.append(box);
    box.showModal();
  });
}

export const capital = (text) => text.slice(0, 1).toUpperCase() + text.slice(1);

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
