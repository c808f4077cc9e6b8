// The cookie has the token now, so it need not stay in the address bar, to be copied or seen.
const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

// A key presses whatever has it as its data-key, except in a field: there a person may be typing.
addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.activeElement.blur();
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (!target || event.repeat) return;
  event.preventDefault();
  target.click();
  if (target.form) askForReason(target.form);
});

function askForReason({ elements: { reason } }) {
  if (isOffered(reason)) reason.select();
  reason.focus();
}

// Agreeing offers a reason, which must not be left behind for a verdict that disagrees.
function isOffered(reason) {
  return [...reason.form.elements.verdict].some((each) => each.dataset.reason === reason.value);
}

function setUpReview(form) {
  const { reason, requirement, verdict } = form.elements;
  form.addEventListener("change", ({ target }) => {
    if (target.name === "verdict" && isOffered(reason)) reason.value = target.dataset.reason;
    if (requirement) requirement.required = verdict.value === "fail";
  });
  form.addEventListener("click", ({ target, detail: clicks }) => {
    // A label hands the focus to its button after this.
    if (clicks && target.closest("label")) setTimeout(askForReason, 0, form);
    const link = target.closest(".scopes a");
    if (link && !isOffered(reason)) {
      const to = new URL(link.href);
      to.searchParams.set("reason", reason.value);
      link.href = to;
    }
  });
  let sent = false;
  addEventListener("pageshow", () => (sent = false));
  form.addEventListener("submit", (event) => (sent ? event.preventDefault() : (sent = true)));
}

for (const form of document.querySelectorAll("#review")) setUpReview(form);
