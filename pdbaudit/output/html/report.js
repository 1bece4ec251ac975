"use strict";

// The page reads in full without this script, which adds the filters.
const form = document.getElementById("filters");
const findings = [...document.querySelectorAll(".finding")];
const texts = findings.map((finding) => finding.textContent.toLowerCase());

function filter() {
  const { words, severity, check, changed, shown } = form.elements;
  const wanted = words.value.toLowerCase().split(/\s+/).filter(Boolean);
  findings.forEach((finding, index) => {
    const data = finding.dataset;
    finding.hidden = !(
      ["", data.severity].includes(severity.value) &&
      ["", data.check].includes(check.value) &&
      (!changed.checked || ["new", "grown"].includes(data.change)) &&
      wanted.every((word) => texts[index].includes(word))
    );
  });
  const visible = findings.filter((finding) => !finding.hidden).length;
  shown.value = `${visible} of ${findings.length} shown`;
  document.getElementById("partial").hidden = !(wanted.length && document.querySelector(".cut"));
}

function reveal(hash) {
  const finding = findings.find((each) => `#${each.id}` === hash);
  if (!finding) return;
  if (finding.hidden) {
    form.reset();
    filter();
  }
  finding.open = true;
  finding.scrollIntoView();
  finding.querySelector("summary").focus();
}

if (form) {
  form.hidden = false;
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  // A link to the address already shown fires no hashchange.
  document.addEventListener("click", (event) => {
    reveal(event.target.closest("a")?.getAttribute("href"));
  });
  window.addEventListener("hashchange", () => reveal(location.hash));
  filter();
  reveal(location.hash);
}
