// Start: a folder, a recent model or an example; and what was recognised in a folder.

import { button, capital, counted, dialog, h, loading, mistakeList, segments, select, show, textField } from "../dom.js";
import { act, view } from "../link.js";
import { pick } from "../picker.js";

const FIRST = { eem: "Fluorescence", calibration: "Second-order calibration", whole_runs: "Chromatography" };
const MOST_SHOWN = 400;

async function choose(title, folder, afresh) {
  const path = await pick(title, folder, "any");
  if (path) act("open", { path, afresh });
}

async function copyExample({ name }, { examples_folder: folder, separator }) {
  const place = await dialog("Open an example", (close) => {
    const field = textField("Copy to", `${folder}${separator}cpdsl-${name}`, () => {});
    const browse = async () => {
      const chosen = await pick("Where to put the example", folder, "folder");
      if (chosen) field.value = `${chosen}${separator}cpdsl-${name}`;
    };
    return [h("p", "The model and its simulated data are copied to this folder, for you to change freely."),
      h("div.foot", field, button("", "Change…", browse), button("primary", "Copy and open", () => close(field.value)))];
  });
  if (place) act("open_example", { name, folder: place });
}

function welcome(found) {
  const card = (example, look) => {
    const name = FIRST[example.name] ?? example.name.replaceAll("_", " ");
    return button(look, [h("b", name), h("span.hint", example.title.replace(`${name}: `, ""))], () => copyExample(example, found),
      { "data-example": example.name, title: example.title });
  };
  return h("div.welcome",
    h("h1", "The cpdsl workbench"),
    h("p.lead", "Look at your data, choose by eye, and fit. Every choice becomes a line in a model file that you can keep and run again."),
    h("div.choices",
      button("choice.main", [h("b", "New model from my data…"), h("span", "Pick a folder of EEMs or runs, or a data file. Blanks, absorbance and logs are recognised.")],
        () => choose("Pick your data", found.folder, true)),
      button("choice", [h("b", "Open a model or result…"), h("span", "A .cpd or .yaml file, or a result folder.")],
        () => choose("Pick a model or result", found.folder, false))),
    found.recent.length > 0 && [h("h3", "Your models"), h("div.recent", found.recent.map((each) =>
      button("", [h("b", each.name), h("span.hint", each.folder)], () => act("open", { path: each.path }))))],
    h("h3", "Examples, with simulated data"),
    h("div.choices", Object.keys(FIRST).map((name) => found.examples.find((each) => each.name === name)).filter(Boolean).map((each) => card(each, "choice"))),
    h("div.examples", found.examples.filter((each) => !(each.name in FIRST)).map((each) => card(each, ""))),
    h("p.hint", `cpdsl ${found.version} · Everything stays on this computer.`));
}

function roleGroup(role, files, roles, unfolded) {
  const setRole = (chosen) => (to) => act("set_role", { names: chosen.map((file) => file.name), role: to });
  const list = h("div.files"), search = h("input", { type: "search", placeholder: "Filter by name", "aria-label": `Filter ${role}`, oninput: fill });
  function fill() {
    const found = files.filter((file) => file.shown.toLowerCase().includes(search.value.toLowerCase()));
    show(list, found.length > 1 && h("div.all", h("b", `All ${found.length} below`), h("span"), select(`Role of all ${role} files`, roles, role, setRole(found))),
      found.slice(0, MOST_SHOWN).map((file) => h("div", h("span", file.shown), h("span.hint", file.reason), select(`Role of ${file.shown}`, roles, role, setRole([file])))),
      found.length > MOST_SHOWN && h("p.hint", `and ${found.length - MOST_SHOWN} more`));
  }
  return h("details.role", { open: unfolded.has(role), ontoggle: ({ target }) => (target.open ? (unfolded.add(role), fill()) : unfolded.delete(role)) },
    h("summary", h("b", role), h("span.count", counted(files.length, "file")), h("span.hint", files.slice(0, 4).map((file) => file.shown).join(", "), files.length > 4 && " …")),
    files.length > 8 && search, list);
}

function recognised(study, chosen, redraw) {
  if (chosen.path !== study.path) Object.assign(chosen, { path: study.path, folder: study.folder, name: study.name, ending: ".cpd", unfolded: new Set() });
  const back = button("", "Back", () => act("drop_new"));
  if (study.doing) return h("div.welcome", h("h1", study.path), loading(`${capital(study.doing)}…`), h("div.foot", back));
  const change = (values) => { Object.assign(chosen, values); redraw(); };
  const elsewhere = async () => change({ folder: (await pick("Where to keep the model", chosen.folder, "folder")) ?? chosen.folder });
  return h("div.welcome",
    h("h1", study.files.length ? "This is what was recognised" : "No data were recognised"),
    h("p.lead", study.path, study.files.length > 0 && ". Where a guess is wrong, unfold the group and say what the file is."),
    study.mistakes.length > 0 && h("div.banner.bad", h("div.words", mistakeList(study.mistakes.slice(0, 3)))),
    study.roles.map((role) => [role, study.files.filter((file) => file.role === role)])
      .map(([role, files]) => files.length > 0 && roleGroup(role, files, study.roles, chosen.unfolded)),
    h("div.foot.create", back, study.files.length > 0 && [
      h("span.grow"), "Save as", textField("Model name", chosen.name, (name) => { chosen.name = name; }),
      segments({ ".cpd": ".cpd", ".yaml": ".yaml" }, chosen.ending, (ending) => change({ ending })),
      "in", button("place", chosen.folder, elsewhere, { title: chosen.folder }),
      button("primary", "Create the model", () => act("create", { folder: chosen.folder, name: chosen.name + chosen.ending }))]));
}

export function startScreen() {
  const element = h("div.screen.start"), chosen = {};
  const draw = (found) => (found.new ? recognised(found.new, chosen, () => show(element, draw(found))) : welcome(found));
  return { element, update: (_, state) => view(element, "start_view", {}, state.start, draw) };
}
