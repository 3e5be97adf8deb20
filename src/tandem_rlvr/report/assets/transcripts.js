"use strict";
// Model text reaches the page only through textContent.
const PAGE_SIZE = 10;
const FULL_SHADE_NATS = 8;
const transcripts = JSON.parse(document.getElementById("data").textContent);
const filters = document.getElementById("filters");
const verdictOf = (t) => (t.correct ? "right" : t.status === "graded" ? "wrong" : t.status.replace("_", " "));
const FIELDS = { arm: (t) => t.arm, phase: (t) => t.phase, benchmark: (t) => t.benchmark, verdict: verdictOf };
let page = 0;

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function shaded(text, nats) {
  const span = element("span", "surprise", text);
  span.style.background = `rgba(213, 94, 0, ${0.75 * Math.sqrt(Math.min(1, nats / FULL_SHADE_NATS))})`;
  span.title = `${nats} nats`;
  return span;
}

function body(t, colour) {
  const byAuthor = t.authors && ["auto", "author"].includes(colour);
  const bySurprise = t.lengths && t.surprise && ["auto", "surprise"].includes(colour);
  if (!byAuthor && !bySurprise) return [t.text];
  const characters = Array.from(t.text); // lengths count code points
  const spans = [];
  let start = 0;
  t.lengths.forEach((length, position) => {
    const piece = characters.slice(start, (start += length)).join("");
    if (!byAuthor) spans.push(position < t.surprise.length ? shaded(piece, t.surprise[position]) : piece);
    else if (t.authors[position] === t.authors[position - 1]) spans.at(-1).textContent += piece;
    else spans.push(element("span", t.authors[position] === "1" ? "senior" : "junior", piece));
  });
  return [...spans, characters.slice(start).join("")];
}

function card(t, colour) {
  const endings = { stop: "", length: "truncated", rounds: "out of rounds" };
  const facts = [t.arm, t.phase, t.benchmark, `problem ${t.idx}, sample ${t.sample}`, `gold: ${t.gold}`];
  facts.push(endings[t.ending], t.ce === null ? "" : `${t.ce.toFixed(3)} nats a token`);
  const header = element("header", "", ` ${facts.filter(Boolean).join(" \u00b7 ")}`);
  header.prepend(element("span", `badge ${t.correct ? "right" : "wrong"}`, verdictOf(t)));
  const text = element("pre", "", "");
  text.append(...body(t, colour));
  const article = element("article", "", "");
  article.append(header, element("p", "problem", t.problem), text);
  return article;
}

function show(wanted) {
  const chosen = Object.fromEntries(new FormData(filters));
  const search = chosen.search.toLowerCase();
  const matching = transcripts.filter(
    (t) =>
      Object.entries(FIELDS).every(([name, of]) => !chosen[name] || of(t) === chosen[name]) &&
      (!search || `${t.problem}\n${t.text}`.toLowerCase().includes(search)),
  );
  page = wanted;
  const first = page * PAGE_SIZE;
  const shown = matching.slice(first, first + PAGE_SIZE);
  document.getElementById("list").replaceChildren(...shown.map((t) => card(t, chosen.colour)));
  const position = shown.length ? `${first + 1} to ${first + shown.length} of ${matching.length}` : "none match";
  document.getElementById("position").textContent = position;
  document.getElementById("previous").disabled = page === 0;
  document.getElementById("next").disabled = first + PAGE_SIZE >= matching.length;
}

for (const [name, of] of Object.entries(FIELDS)) {
  const values = [...new Set(transcripts.map(of))];
  filters.elements[name].append(new Option("all", ""), ...values.map((value) => new Option(value, value)));
}
// One problem's transcripts stay together, so that arms can be read side by side.
transcripts.sort((a, b) => a.idx - b.idx || a.sample - b.sample);
document.getElementById("scale").append(...[0, 0.5, 2, 8].map((nats) => shaded(` ${nats} `, nats)));
filters.addEventListener("input", () => show(0));
filters.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("previous").addEventListener("click", () => show(page - 1));
document.getElementById("next").addEventListener("click", () => show(page + 1));
show(0);
