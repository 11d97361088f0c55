// The frame: tabs, the Fit button, banners and keys.

import { bar, button, capital, empty, h, isNew, mistakeList, show } from "./dom.js";
import { differences, updateEditor } from "./editor.js";
import { act, app, go, listen, onChange, refresh } from "./link.js";
import { compareScreen } from "./screens/compare.js";
import { dataScreen } from "./screens/data.js";
import { fitScreen, startFit } from "./screens/fit.js";
import { modelScreen } from "./screens/model.js";
import { shareScreen } from "./screens/share.js";
import { startScreen } from "./screens/start.js";

const SCREENS = { start: startScreen, data: dataScreen, model: modelScreen, fit: fitScreen, compare: compareScreen, share: shareScreen };
const DOING = { fit: "Fitting", scan: "Scanning", export: "Exporting", predict: "Scoring", verify: "Verifying", restore: "Restoring", save_scan: "Saving" };
const part = (id) => document.getElementById(id);
let made = {}, opened = null;

function tabs({ model }) {
  const mark = model?.fit && (model.fit.stale ? "stale" : model.fit.level);
  if (!isNew(part("tabs"), [app.screen, !model, mark])) return;
  show(part("tabs"), Object.keys(SCREENS).map((name, at) =>
    button("", [capital(name), name === "fit" && mark && h(`i.dot.${mark}`)], () => go(name), {
      "aria-current": name === app.screen && "page", "aria-label": `${capital(name)} screen`,
      disabled: name !== "start" && !model, title: `Alt+${at + 1}`,
    })));
}

function actions({ model }) {
  const task = model?.task;
  if (isNew(part("running"), task)) {
    show(part("running"), task && [h("span", `${task.is_stopping ? "Stopping" : DOING[task.name]}: ${task.stage}`), bar(task.share)]);
  }
  if (!isNew(part("actions"), [!model, !task, task?.is_stopping])) return;
  show(part("actions"),
    task && button("stop", task.is_stopping ? "Stop at once" : "Cancel", () => act("cancel")),
    model && !task && button("primary", "Run the fit", startFit, { title: "Ctrl+Enter" }),
    button("quiet", "Quit", () => act("quit")));
}

function banners({ model }) {
  const facts = [app.isCut, app.mistakes, model?.notice, model?.trouble, model?.conflict];
  if (!isNew(part("banners"), facts)) return;
  const banner = (level, content, ...buttons) => h(`div.banner.${level}`, h("div.words", content), buttons);
  const settle = (label, keep) => button("", label, () => act("settle", { keep }));
  show(part("banners"),
    app.isCut && banner("bad", "The workbench is not running any more. Your model is saved; start cpdsl open again to go on."),
    model?.trouble && banner("bad", [h("b", "Not saved. "), model.trouble]),
    model?.conflict && banner("warning",
      [h("b", "The file was changed elsewhere while you were changing it. "), "It now holds the other text. Yours differs so:", differences(model.conflict)],
      settle("Keep mine", "mine"), settle("Keep the other", "theirs"), settle("Save mine as a copy", "both")),
    app.mistakes && banner("bad", mistakeList(app.mistakes.slice(0, 3)), button("quiet", "Dismiss", () => { app.mistakes = null; refresh(); })),
    model?.notice && banner(model.notice.level, mistakeList(model.notice.items.slice(0, model.notice.level === "bad" ? 3 : 8)), button("quiet", "Dismiss", () => act("dismiss"))));
}

onChange((state) => {
  if (state.quitting) return show(document.body, empty("The workbench has ended", "Your model is saved. You can close this tab."));
  if (opened !== state.opened) {
    const asked = opened === null && location.hash.slice(1);
    [made, opened] = [{}, state.opened];
    document.title = state.model ? `${state.model.name} · cpdsl` : "cpdsl";
    return go(!state.model || state.is_new ? "start" : asked in SCREENS ? asked : state.model.fit ? "fit" : "data");
  }
  const screen = (made[app.screen] ??= SCREENS[app.screen]());
  if (screen.element.parentNode !== part("screen")) show(part("screen"), screen.element);
  [tabs, actions, banners, updateEditor].forEach((update) => update(state));
  screen.update(state.model, state);
});

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), isCommand = event.ctrlKey || event.metaKey;
  const screen = event.altKey && !isCommand && Object.keys(SCREENS)[event.code.replace("Digit", "") - 1];
  if (!app.state?.model || document.querySelector("dialog")) return;
  const isInField = event.target.matches("input[type=text], input[type=search]");
  const isTyping = event.target.matches("textarea, input:not([type=checkbox]), select, [role=slider]");
  // On a Mac, Alt with a digit types a bracket or # on many keyboards.
  if (screen && !(isTyping && navigator.platform.startsWith("Mac"))) go(screen);
  else if (isCommand && key === "enter") startFit();
  else if (isCommand && !event.altKey && "zy".includes(key) && !isInField) act(key === "y" || event.shiftKey ? "redo" : "undo");
  else if (isCommand && key === "s") { /* every change is saved already */ }
  else if (isTyping || isCommand || event.altKey || !made[app.screen]?.onKey?.(event.key)) return;
  event.preventDefault();
});

listen();
