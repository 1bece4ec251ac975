"use strict";

// The page reads in full without this script, which adds the filters and the page's own age.
const form = document.getElementById("filters");
// An entry is a finding that is accepted, resolved or not rechecked.
const findings = [...document.querySelectorAll(".finding, .entry")];
const texts = findings.map(textWithoutLabels);
const certnames = [...document.querySelectorAll("#hosts option")].map((option) => option.value);
const openedForHost = new Set();

// The page's own words, and those of advice, stand in every finding, and so would match them all.
function textWithoutLabels(finding) {
  const copy = finding.cloneNode(true);
  const labels = copy.querySelectorAll("dt, th, .label, .cut, .badge, .change, .fix p");
  for (const label of labels) label.remove();
  return copy.textContent.toLowerCase();
}

function sayAge() {
  const notice = document.getElementById("outdated");
  const seconds = (Date.now() - Date.parse(document.getElementById("written").dateTime)) / 1000;
  const days = Math.floor(seconds / 86400);
  notice.querySelector("b").textContent = new Intl.RelativeTimeFormat("en").format(-days, "day");
  notice.hidden = days < 1;
}

// "0-2,7" stands for the first three certnames and the eighth.
function spans(ranges) {
  return ranges.split(",").filter(Boolean).map((range) => range.split("-").map(Number));
}

function among(hosts, ranges) {
  const all = spans(ranges);
  return hosts.filter((host) => all.some(([first, last = first]) => first <= host && host <= last));
}

function namesIn(ranges) {
  return spans(ranges).flatMap(([first, last = first]) => certnames.slice(first, last + 1));
}

// A whole certname, or else a whole host name, which several nodes may share.
function hostsCalled(name) {
  const known = certnames.map((certname) => certname.toLowerCase());
  if (known.includes(name)) return [known.indexOf(name)];
  return [...known.keys()].filter((host) => known[host].split(".")[0] === name);
}

function showRowsOf(hosts, table) {
  const body = table.querySelector(".one-host");
  const headings = [...table.querySelectorAll("th")];
  body.replaceChildren();
  for (const [title, exporter, ranges] of JSON.parse(table.dataset.rows)) {
    const sends = hosts.includes(exporter);
    const receivers = sends ? namesIn(ranges) : among(hosts, ranges).map((host) => certnames[host]);
    if (!sends && !receivers.length) continue;
    const row = body.insertRow();
    row.insertCell().textContent = title;
    const ends = [exporter === null ? [] : [certnames[exporter]], receivers];
    headings.slice(1).forEach((heading, column) => {
      const cell = row.insertCell();
      cell.dataset.label = heading.textContent;
      cell.append(nameList(ends[column]));
    });
  }
  return body.rows.length > 0;
}

function nameList(names) {
  const list = document.createElement("div");
  list.classList.toggle("many", names.length > 12);
  names.forEach((name, index) => {
    const item = document.createElement("span");
    item.className = "name";
    item.textContent = index < names.length - 1 ? `${name},` : name;
    list.append(item, " ");
  });
  return list;
}

function filter() {
  const { host, words, severity, check, news, shown } = form.elements;
  const name = host.value.trim().toLowerCase();
  const hosts = hostsCalled(name);
  const wanted = words.value.toLowerCase().split(/\s+/).filter(Boolean);
  findings.forEach((finding, index) => {
    const data = finding.dataset;
    const involvesHost = among(hosts, data.hosts).length > 0;
    finding.hidden = !(
      (!name || involvesHost) &&
      ["", data.severity].includes(severity.value) &&
      ["", data.check].includes(check.value) &&
      (!news.checked || "news" in data) &&
      wanted.every((word) => texts[index].includes(word))
    );
    if (finding.matches(".entry")) return;
    const table = finding.querySelector(".exports");
    finding.classList.toggle("of-one-host", Boolean(involvesHost && table && showRowsOf(hosts, table)));
    if (involvesHost && !finding.open) openedForHost.add(finding);
    if (involvesHost) finding.open = true;
    else if (openedForHost.delete(finding)) finding.open = false;
  });
  const visible = (kind) => document.querySelectorAll(`${kind}:not([hidden])`).length;
  const further = visible(".entry") ? `, and ${visible(".entry")} further down` : "";
  const counts = `${visible(".finding")} of ${document.querySelectorAll(".finding").length} shown`;
  shown.value = name && !hosts.length ? `No host is called ${name}` : counts + further;
  document.getElementById("partial").hidden = !(wanted.length && document.querySelector(".cut"));
  history.replaceState(String(new URLSearchParams(new FormData(form))), "");
}

// The settings are written as a query string, such as "severity=error".
function setFilters(settings) {
  form.reset();
  for (const [name, value] of new URLSearchParams(settings)) {
    const control = form.elements[name];
    if (control.type === "checkbox") control.checked = true;
    else control.value = value;
    // The report may have been replaced by one that lacks this choice.
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
  filter();
}

function reveal(hash) {
  const id = hash.slice(1);
  const target = document.getElementById(id);
  const notice = document.getElementById("unlisted");
  notice.hidden = Boolean(target) || !id.startsWith("finding-");
  notice.querySelector("code").textContent = id.replace("finding-", "");
  if (!notice.hidden) notice.scrollIntoView();
  const finding = target?.closest(".finding, .entry");
  if (!finding) return;
  if (finding.hidden) setFilters("");
  finding.open = true;
  finding.scrollIntoView();
  finding.querySelector("summary, a").focus();
}

if (form) {
  form.hidden = false;
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.elements.clear.addEventListener("click", () => setFilters(""));
  setFilters(history.state ?? "");
}
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  // Once the browser has followed the link, so that Back finds the filters as they were.
  if (link?.dataset.filter) setTimeout(setFilters, 0, link.dataset.filter);
  // A link to the address already shown may fire no event.
  if (link) setTimeout(reveal, 0, link.getAttribute("href"));
});
window.addEventListener("popstate", (event) => {
  if (form && event.state !== null) return setFilters(event.state);
  // A link has begun a new entry in the history, which must remember the filters too.
  if (form) filter();
  reveal(location.hash);
});
// A tab may be left open for weeks.
setInterval(sayAge, 60_000);
sayAge();
reveal(location.hash);
