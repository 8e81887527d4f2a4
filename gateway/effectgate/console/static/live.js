// Keeps a page current by fetching it again and swapping each changed `data-live` element.
// It leaves alone what someone is typing in or selecting. An element marked `data-gone` stays in
// its place once it is over, so that another's button never slides under the pointer.
"use strict";

const PERIOD_MS = Number(document.currentScript.dataset.periodMs);
const PATIENCE_MS = 8000;
const FOCUSABLE = "a, button, summary";

const regions = (page) => new Map([...page.querySelectorAll("[data-live]")].map((each) => [each.id, each]));
const served = new Map([...regions(document)].map(([id, each]) => [id, each.outerHTML]));
let currentAt = new Date();

function isInUse(region) {
  const selection = getSelection();
  const typedIn = (field) => field.value || field === document.activeElement;
  return (
    [...region.querySelectorAll("textarea")].some(typedIn) ||
    region.querySelector("input:checked") !== null ||
    (!selection.isCollapsed && selection.containsNode(region, true))
  );
}

function swap(old, fresh) {
  const same = (a, b) => a.href === b.href && a.value === b.value && a.tagName === b.tagName;
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const place = [...old.querySelectorAll(FOCUSABLE)].filter((each) => focused && same(each, focused)).indexOf(focused);
  const open = [...old.querySelectorAll("details")].map((each) => each.open);
  fresh.querySelectorAll("details").forEach((each, index) => (each.open ||= open[index]));
  old.replaceWith(fresh);
  if (place >= 0) {
    [...fresh.querySelectorAll(FOCUSABLE)].filter((each) => same(each, focused))[place]?.focus({ preventScroll: true });
  }
}

function update(page) {
  const fresh = regions(page);
  for (const [id, old] of regions(document)) {
    if (!fresh.has(id) && old.dataset.gone) {
      old.inert = true;
      served.delete(id);
    }
  }
  for (const [id, region] of fresh) {
    const old = document.getElementById(id);
    const html = region.outerHTML;
    if (served.get(id) === html || (old && !old.inert && isInUse(old))) continue;
    served.set(id, html);
    if (old) swap(old, region);
    else document.getElementById(region.parentElement.id)?.append(region);
  }
  document.title = page.title;
}

async function refresh() {
  const notice = document.getElementById("stale");
  let trouble = "The gateway does not answer.";
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.redirected) trouble = "Your session has ended: reload to sign in.";
    else if (!reply.ok) trouble = page.querySelector("[role=alert] p")?.textContent ?? trouble;
    else {
      update(page);
      [trouble, currentAt] = [null, new Date()];
    }
  } catch {
    // `trouble` already says so.
  }
  notice.hidden = !trouble;
  if (trouble) notice.textContent = `Out of date since ${currentAt.toISOString().slice(11, 19)} UTC. ${trouble}`;
}

async function follow() {
  if (!document.hidden) await refresh();
  setTimeout(follow, PERIOD_MS);
}

setTimeout(follow, PERIOD_MS);
