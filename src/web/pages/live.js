// Appends to the log of a run in progress, and loads the page again when the run ends.
// Without scripts, the page refreshes itself instead.

const log = document.querySelector("[data-follow]");
let position = log.dataset.position;

async function follow() {
  const response = await fetch(`${log.dataset.follow}?after=${position}`);
  if (response.status === 401 || response.status === 404) return location.reload();
  if (!response.ok) return;
  const part = await response.json();
  // A page that still says "queued" is out of date as soon as there is output.
  if (part.ended || (part.text && log.dataset.result === "queued")) return location.reload();
  position = part.position;
  log.append(part.text);
}

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, 1500));
  if (!document.hidden) await follow().catch(() => {});
}
