// The approvals page follows the store. New cards join at the end, and none leaves or shrinks, so that a button
// never moves under a pointer that was aimed at another.

const POLL_MILLISECONDS = 1000;

function mergeCard(card, news) {
  const [answer, now] = [card, news].map((each) => each.querySelector(".answer"));
  answer.style.minHeight = `${answer.getBoundingClientRect().height}px`;
  const [status, form] = answer.children;
  if (!status.isEqualNode(now.children[0])) status.replaceChildren(...now.children[0].childNodes);
  if (!now.children[1]) form?.remove();
  else form?.querySelector(".primary").replaceChildren(now.querySelector(".primary").textContent);
  card.toggleAttribute("data-final", news.hasAttribute("data-final"));
}

function watchApprovals(list) {
  const watching = document.getElementById("watching");
  let last = Promise.resolve();

  async function load(address, options) {
    const response = await fetch(address, options);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.getElementById("approvals")) throw new Error((page.querySelector(".notice") ?? page.body).textContent);
    document.title = page.title;
    document.querySelector("h1").textContent = page.querySelector("h1").textContent;
    for (const news of page.querySelectorAll(".approval")) {
      const card = document.getElementById(news.id);
      if (card) mergeCard(card, news);
      else list.append(news);
    }
  }

  // One at a time, so that an older response never overwrites a newer one.
  const inTurn = (work) => (last = last.catch(() => {}).then(work));
  const explained = (error) => (error instanceof TypeError ? "handrail view does not answer." : error.message);

  async function poll() {
    const shown = () => [...list.querySelectorAll(".approval:not([data-final])")].map((card) => card.dataset.id);
    try {
      await inTurn(() => load(`/approvals?shown=${shown().join("+")}`));
      watching.textContent = "New calls appear here as they arrive.";
    } catch (error) {
      watching.textContent = `This page is out of date: ${explained(error)}`;
    }
    setTimeout(poll, POLL_MILLISECONDS);
  }

  list.addEventListener("submit", async (event) => {
    event.preventDefault();
    const form = event.target;
    const body = new URLSearchParams(new FormData(form, event.submitter));
    for (const field of form.elements) field.disabled = true;
    try {
      await inTurn(() => load(form.action, { method: "POST", body }));
    } catch (error) {
      const { note } = form.elements;
      for (const field of form.elements) field.disabled = false;
      note.setCustomValidity(`The answer may not have been stored: ${explained(error)}`);
      note.reportValidity();
      form.addEventListener("click", () => note.setCustomValidity(""), { once: true });
    }
  });
  watching.textContent = "New calls appear here as they arrive.";
  setTimeout(poll, POLL_MILLISECONDS);
}

for (const list of document.querySelectorAll("#approvals")) watchApprovals(list);
