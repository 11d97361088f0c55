// Share: the report, exports, new samples, and a check that the result can be reproduced.

import { button, h } from "../dom.js";
import { table } from "../figures.js";
import { act, instead, refresh, view } from "../link.js";
import { pick } from "../picker.js";
import { noResult, staleResult } from "./fit.js";

const link = (label, href, more) => h("a.button", { href, ...more }, label);
const NEEDS = { emission: "EEMs", mass: "mass spectra" };
const NEW_TAB = { target: "_blank", rel: "noopener noreferrer" };

export function shareScreen() {
  const [notice, content] = [h("div.notice"), h("div.content")], element = h("div.screen.share", notice, content);
  let folder = null;

  function draw(found, model) {
    const disabled = Boolean(model.task), { prediction, verification } = found;
    const elsewhere = async () => { folder = (await pick("Where to export", folder ?? model.folder, "folder")) ?? folder; refresh(); };
    const score = (tensor) => async () => {
      const path = await pick("Choose the new samples", model.folder, "files");
      if (path) act("predict", { tensor, path });
    };
    const exported = ({ format, title, holds, lacks, written }) => h(`div.export.${lacks ? "lacking" : ""}`, { "data-format": format },
      h("b", title), h("span.hint", { title: written }, lacks ? `Only for ${NEEDS[lacks]}` : written ? `Saved as ${written.split(model.separator).pop()}` : holds),
      written && link("Download", `download/${format}`, { download: "" }),
      button("", "Export", () => act("export", { format, folder }), { disabled: disabled || Boolean(lacks), "aria-label": `Export ${title}` }));
    return [
      h("section.card", h("h3", "Export"),
        h("div.toolbar", h("span.hint", "Into"), button("place", folder ?? model.result_folder, elsewhere, { title: "Choose another folder" })),
        found.exports.map(exported), h("p.hint", "The result folder already holds every factor and table as CSV.")),
      h("div.column",
        h("section.card", h("div.toolbar", h("h3.grow", "Report"), link("Open", "report/fit", NEW_TAB), link("Download", "report/fit", { download: "report.html" })),
          h("p.hint", "One page with the verdict, the figures and the model. It opens in any browser.")),
        h("section.card", h("div.toolbar", h("h3.grow", "New samples"),
          found.tensors.map((tensor) => button("", found.tensors.length > 1 ? `Score ${tensor}…` : "Score…", score(tensor), { disabled }))),
          h("p.hint", "They are prepared as the fitted ones were, and scored with this model.")),
        h("section.card", h("div.toolbar", h("h3.grow", "Reproducibility"), button("", "Verify", () => act("verify"), { disabled })),
          verification ? h(`pre.outcome.${verification.passed ? "good" : "bad"}`, verification.text)
            : h("p.hint", "Checks that every input file is unchanged, fits again, and compares."))),
      prediction && h("section.card.whole", h("div.toolbar", h(`h2.headline.grow.${prediction.level}`, prediction.headline), link("Open its report", "report/prediction", NEW_TAB)),
        h("ul.findings", prediction.findings.filter((each) => each.level !== "good").map((each) => h(`li.${each.level}`, each.text))),
        prediction.tables.map((each) => table(each)), h("p.hint", `Saved in ${prediction.folder}`)),
      h("section.card.whole", h("div.toolbar", h("h3.grow", "Methods, for a paper"), button("", "Copy", () => navigator.clipboard.writeText(found.methods))), h("p", found.methods)),
    ];
  }

  function update(model) {
    instead(notice, [model.fit?.stale, !model.task], () => staleResult(model));
    if (!model.fit) instead(content, [model.task, model.diagnostics], () => noResult(model));
    else view(content, "share_view", {}, [model.fit.number, model.outcomes, !model.task, folder], (found) => draw(found, model));
  }
  return { element, update };
}
