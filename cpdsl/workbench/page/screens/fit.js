// Fit: the verdict with its remedies, the report's figures, and any sample against the model.

import { button, capital, empty, h, iconButton, isNew, loading, segments, select, show } from "../dom.js";
import { figure, panels, staleBanner, table } from "../figures.js";
import { act, app, go, instead, keeper, refresh, view } from "../link.js";
import { chromatogram } from "./chromatogram.js";

const TABS = { loadings: "Components", scores: "Scores", residuals: "Residuals", validation: "Validation", tables: "Tables", convergence: "Convergence" };
const TABS_OF_RUNS = { loadings: "Chromatogram", tables: "Tables", residuals: "Residuals", validation: "Validation" };
const ORDER = ["bad", "warning", "good", "note"];

export function startFit() {
  go("fit");
  act("fit");
}

export const taskProgress = (task) => loading(
  [capital(task.stage), task.objective != null && ` · loss ${task.objective.toPrecision(6)}`, ` · ${task.seconds} s`], task.share);

export function noResult(model) {
  if (model.task?.name === "fit") return taskProgress(model.task);
  return model.diagnostics.some((each) => each.severity === "error")
    ? empty("The model has mistakes", "They are listed under its text. Correct them, and it can be fitted.")
    : empty("No result yet", `The result will be saved in ${model.result_folder}.`, button("primary", "Fit the model", startFit));
}

export const staleResult = (model) => staleBanner(model.fit?.stale, "result", !model.task && button("", "Fit again", startFit));

export function fitScreen() {
  const [notice, verdict, tabs, content, dock, body] = ["notice", "left", "tabs", "content", "dock", "body"].map((look) => h(`div.${look}`));
  const right = h("div.right", tabs, content), element = h("div.screen.fit", notice, body, dock);
  const [dockBar, dockPicture] = [h("div.toolbar"), h("div.picture")], kept = element.appendChild(keeper());
  const chosen = { tab: "loadings", sample: null, tensor: null, column: "", pair: [0, 1], scored: null, compound: null, stretch: null };
  let tensors = [], modes = [], excluded = [], apexes = [], shown = [], onLink;
  const exclude = (tensor, names) => act("exclude_samples", { tensor, names, mode: modes[tensors.indexOf(tensor)] });
  const change = (values) => { Object.assign(chosen, values); refresh(); };
  const onSample = (tensor, sample) => change({ tensor, sample, compound: null });
  const chips = (tensor, names) => h("div.chips", names.map((name) => button("chip", name, () => onSample(tensor, name))));

  function finding({ level, text, finding: facts, tab }) {
    const tensor = facts.tensor || tensors[0], { samples, edits } = facts;
    const edit = edits.map((each) => (each.kind === "rank" ? `rank=${each.text}` : each.text)).join(", ");
    const look = () => (tab === "data" ? go("data") : onLink && facts.components.length ? openCompound(facts.components[0], { tab }) : change({ tab, ...(samples.length && { tensor, sample: samples[0] }) }));
    const remedy = edit ? button("apply", ["Apply ", h("code", edit)], () => act("apply_remedy", { finding: facts }), { title: edit })
      : facts.code === "outliers" && button("apply", samples.length > 1 ? `Exclude these ${samples.length}` : "Exclude it",
        () => exclude(tensor, samples));
    return h(`li.${level}`, text, tab && button("link", "Show", look), samples.length > 0 && chips(tensor, samples.slice(0, 24)),
      remedy && h("div.remedy", remedy));
  }

  function drawVerdict(found) {
    ({ tensors, modes } = found);
    queueMicrotask(refresh);
    return [h(`h2.headline.${found.level}`, found.headline),
      h("ul.findings", [...found.findings].sort((a, b) => ORDER.indexOf(a.level) - ORDER.indexOf(b.level)).map(finding))];
  }

  function drawFigures({ figures, tables }, tab) {
    if (!figures.length && !tables.length) {
      return tab === "validation" ? empty("Not validated", "Tick split_half or calibrate among the analyses, and fit again.", button("", "Go to Model", () => go("model")))
        : empty("Nothing to show here", "This fit has no such figure.");
    }
    const parts = [figures.map((each) => figure(each, { onSample, ...(each.name.startsWith("leverage") && { height: 250 }) })), tables.map((each) => table(each, { onSample, onLink }))];
    return tab === "validation" ? parts.reverse() : parts;
  }

  function drawScores(found) {
    const components = Array.from({ length: found.rank }, (_, at) => [at, `component ${at + 1}`]);
    const side = (at) => select(at ? "Upwards" : "Across", components, Math.min(chosen.pair[at], found.rank - 1), (value) => change({ pair: chosen.pair.with(at, Number(value)) }));
    return [
      h("div.toolbar", tensors.length > 1 && select("Tensor", tensors, chosen.scored ?? tensors[0], (scored) => change({ scored })),
        found.columns.length ? ["Colour by", select("Colour by", [["", "component"], ...found.columns], chosen.column, (column) => change({ column }))]
          : h("span.hint", "With a sample_log step, scores can be coloured by its columns.")),
      figure(found.figures[0], { onSample }),
      found.figures[1] && [h("div.toolbar", side(1), "against", side(0)), panels(found.figures[1], { onSample, height: 320 })],
    ];
  }

  /** The enlarged stretch follows a compound that lies outside it. */
  function openCompound(compound, more) {
    const apex = apexes[compound - 1], half = (shown[1] - shown[0]) / 2;
    change({ compound, sample: null, ...((apex < shown[0] || apex > shown[1]) && { stretch: [apex - half, apex + half] }), ...more });
  }

  function drawChromatogram(found) {
    ({ apexes, stretch: shown } = found);
    chosen.stretch ??= shown; // so that it stays after the next fit
    return chromatogram(found, (stretch) => change({ stretch }), openCompound);
  }

  function drawCompound(found, number) {
    show(dockBar, iconButton("‹", "Previous compound", () => openCompound(number - 1), number === 1),
      iconButton("›", "Next compound", () => openCompound(number + 1), number === found.count),
      h("h3", found.title), h("span.hint.grow", found.caption), iconButton("×", "Close the compound", () => change({ compound: null })));
    dockBar.shownKey = null;
    return panels(found, { onSample });
  }

  function updateDock(model) {
    const { tensor, sample, compound } = chosen;
    instead(dock, !sample && !compound, () => (sample || compound) && [dockBar, dockPicture]);
    if (compound) view(dockPicture, "compound", { number: compound }, model.fit.number, (found) => drawCompound(found, compound));
    else if (!sample) dockPicture.shownKey = null;
    if (!sample) return;
    view(kept, "sample_list", { tensor }, model.data_key, (found) => { excluded = found.mode === modes[tensors.indexOf(tensor)] ? found.excluded : []; refresh(); }, () => {});
    const isOut = excluded.includes(sample);
    if (isNew(dockBar, [tensor, sample, isOut])) {
      show(dockBar, h("h3", sample), isOut && h("span.badge.bad", "excluded"), h("span.grow"),
        button("", "Open in Data", () => go("data", { tensor, sample })),
        isOut ? button("", "Take it back", () => act("include_sample", { tensor, name: sample }))
          : button("", "Exclude", () => exclude(tensor, [sample])),
        iconButton("×", "Close the sample", () => change({ sample: null })));
    }
    view(dockPicture, "fitted_sample", { tensor, sample }, model.fit.number, (found) => panels(found, onLink && { onLink, isValueless: true }));
  }

  function update(model) {
    const task = model.task?.name === "fit" && model.task;
    if (isNew(element, model.fit?.number)) chosen.sample = chosen.compound = null;
    onLink = model.fit?.is_of_whole_runs ? openCompound : undefined;
    const offered = onLink ? TABS_OF_RUNS : TABS;
    if (!offered[chosen.tab]) chosen.tab = "loadings";
    instead(notice, [model.fit?.stale, task, !model.task], () => model.fit && [task && taskProgress(task), staleResult(model)]);
    updateDock(model);
    if (!model.fit) return instead(body, [task, model.diagnostics], () => noResult(model));
    instead(body, "result", () => [verdict, right]);
    const { tab, column, pair } = chosen, { number } = model.fit;
    if (isNew(tabs, [tab, offered])) { show(tabs, segments(offered, tab, (next) => change({ tab: next }), "strip")); content.scrollTop = 0; }
    view(verdict, "fit_view", {}, [number, model.diagnostics.length > 0], drawVerdict);
    if (onLink && tab === "loadings") view(content, "chromatogram", { stretch: chosen.stretch }, [number, model.version, model.data_key, app.refusals], drawChromatogram);
    else if (tab !== "scores") view(content, "fit_figures", { tab }, number, (found) => drawFigures(found, tab));
    else if (tensors.length) view(content, "scores", { tensor: chosen.scored ?? tensors[0], column, pair }, number, drawScores);
  }
  return { element, update, onKey: (key) => key === "Escape" && change({ sample: null, compound: null }) };
}
