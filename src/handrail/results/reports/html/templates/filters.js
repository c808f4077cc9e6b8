// The list of trials: filters that live in the address, and rows that are unpacked as they are shown.

const PAGE = 100;
const OUTCOMES = { f: "fail", e: "error", n: "not_exercised", p: "pass" }; // worst first
const ENTITIES = { "&lt;": "<", "&gt;": ">", "&amp;": "&", "&#34;": '"', "&#39;": "'" };

function factsOf(element) {
  const [trials, outcomes, ...tags] = element.dataset.facts.split(" ");
  return { element, trials: Number(trials), outcomes, tags, names: [element.dataset.case, element.dataset.id] };
}

function textOf(row) {
  const text = row.element.innerHTML.split("<footer>", 1)[0].replace(/<[^>]*>/g, "");
  return text.replace(/&[#\w]+;/g, (entity) => ENTITIES[entity] ?? " ").toLowerCase();
}

function unpacked(row) {
  if (row.element.localName === "noscript") {
    const holder = document.createElement("div");
    holder.innerHTML = row.element.textContent; // The template's own markup, with all text in it escaped.
    row.element = holder.firstElementChild;
  }
  return row.element;
}

// Under a filter for one requirement, a row has that requirement's outcome and reason.
function labelled(row, { selectedIndex, value }) {
  const summary = unpacked(row).firstElementChild;
  const outcome = OUTCOMES[row.outcomes[selectedIndex]];
  summary.firstElementChild.className = `state ${outcome}`;
  summary.firstElementChild.textContent = outcome.replace("_", " ");
  const leads = [...summary.querySelectorAll(".lead")];
  const own = leads.find((lead) => lead.dataset.requirement === value) ?? leads[0];
  for (const lead of leads) lead.hidden = lead !== own;
  return row.element;
}

function setUpFilters(form) {
  const list = document.getElementById("rows");
  const more = document.getElementById("more");
  const rows = [...list.children].map(factsOf);
  const trialsIn = (some) => some.reduce((sum, row) => sum + row.trials, 0).toLocaleString("en");
  const total = trialsIn(rows);
  let matching = [];

  function tests() {
    const { outcome, requirement, tag, text } = form.elements;
    const [wanted, index, words] = [outcome.value[0], requirement.selectedIndex, text.value.trim().toLowerCase()];
    const tagNumber = tag.selectedOptions[0].dataset.number;
    return [
      (row) => (wanted ? row.outcomes[index] === wanted : row.outcomes[index] !== "-"),
      (row) => !form.elements.case.value || row.names.includes(form.elements.case.value),
      (row) => !tagNumber || row.tags.includes(tagNumber),
      (row) => !words || (row.text ??= textOf(row)).includes(words),
    ];
  }

  function showMore() {
    const some = matching.slice(list.children.length, list.children.length + PAGE);
    const next = some.map((row) => labelled(row, form.elements.requirement));
    list.append(...next);
    more.hidden = list.children.length === matching.length;
    return next;
  }

  function filter() {
    matching = tests().reduce((left, test) => left.filter(test), rows);
    const rank = (row) => Object.keys(OUTCOMES).indexOf(row.outcomes[form.elements.requirement.selectedIndex]);
    if (form.elements.requirement.value) matching.sort((one, other) => rank(one) - rank(other));
    list.replaceChildren();
    showMore();
    document.getElementById("matches").value = `${trialsIn(matching)} of ${total}`;
  }

  function followAddress() {
    const wanted = new URLSearchParams(location.hash.slice(1));
    for (const field of form.elements) {
      field.value = wanted.get(field.name) ?? "";
      if (field.selectedIndex < 0) field.value = "";
    }
    filter();
    if (![...form.elements].some((field) => field.value)) return;
    if (matching.length === 1 || (matching.length && form.elements.case.value)) matching[0].element.open = true;
    form.parentElement.scrollIntoView();
    list.querySelector("summary")?.focus({ preventScroll: true });
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    filter();
    history.replaceState(null, "", `#${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
  });
  more.addEventListener("click", () => showMore()[0].firstElementChild.focus());
  addEventListener("hashchange", followAddress);
  addEventListener("click", (event) => {
    if (event.target.closest("a")?.href === location.href) followAddress();
  });
  addEventListener("keydown", (event) => {
    if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
    const row = event.target.closest(".trial");
    const target = {
      "/": form.elements.text,
      j: (row ? row.nextElementSibling : list.firstElementChild)?.firstElementChild,
      k: row?.previousElementSibling?.firstElementChild,
    }[event.key];
    if (!target) return;
    event.preventDefault();
    target.focus();
  });

  form.hidden = false;
  followAddress();
}

for (const form of document.querySelectorAll("#filters")) setUpFilters(form);
