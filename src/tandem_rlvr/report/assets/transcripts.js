const PAGE_SIZE = 10;
const FULL_SHADE_NATS = 8;
const MOST_SURPRISING = 5;
const ENDINGS = { stop: "", length: "truncated", rounds: "out of rounds", room: "out of room" };
const filters = document.getElementById("filters").elements;
const verdictOf = (t) => (t.status === "passed" ? "passed" : t.correct ? "right" : t.correct === null ? "no verdict" : t.status === "graded" ? "wrong" : t.status.replace("_", " "));
const field = (name) => (t) => String(t[name] ?? "");
const FIELDS = { ...Object.fromEntries(["arm", "phase", "benchmark", "junior", "seed", "step"].map((name) => [name, field(name)])), verdict: verdictOf };

function shaded(text, nats) {
  const span = element("span", text.startsWith("\n") ? "surprise break" : "surprise", text);
  span.style.setProperty("--amount", Math.sqrt(Math.min(1, nats / FULL_SHADE_NATS)));
  span.title = `${nats} nats`;
  return span;
}

function pieces(t) {
  const characters = Array.from(t.text); // lengths count code points
  let start = 0;
  return [...t.lengths.map((length) => characters.slice(start, (start += length)).join("")), characters.slice(start).join("")];
}

function judged(t) {
  const characters = Array.from(t.text);
  const text = (start, end) => characters.slice(start, end).join("");
  const marked = t.steps.flatMap(([start, end, passed], n) => {
    const step = Object.assign(element("span", passed ? "step passed" : "step failed", text(start, end)), { title: `judged ${passed ? "" : "in"}correct` });
    return [text(t.steps[n - 1]?.[1] ?? 0, start), step];
  });
  return [...marked, text(t.steps.at(-1)[1])];
}

function body(t, colour) {
  if (t.steps?.length && ["", "steps"].includes(colour)) return judged(t);
  const byAuthor = t.lengths && t.authors && ["", "author"].includes(colour);
  const bySurprise = t.lengths && t.surprise && ["", "surprise"].includes(colour);
  if (!byAuthor && !bySurprise) return [t.text];
  if (!byAuthor) return pieces(t).map((piece, at) => (at < t.surprise.length ? shaded(piece, t.surprise[at]) : piece));
  const spans = [];
  pieces(t).forEach((piece, at) => {
    if (at && (t.authors[at] ?? t.authors[at - 1]) === t.authors[at - 1]) spans.at(-1).textContent += piece;
    else spans.push(element("span", t.authors[at] === "1" ? "senior" : "junior", piece));
  });
  return spans;
}

function remarks(t) {
  if (!t.lengths && (t.phase === "handoff" || t.authors?.includes("0"))) return ["Who wrote what was not kept for this transcript."];
  if (!t.lengths || !t.surprise) return t.ce == null ? [] : ["Each token's surprise was not kept for this transcript."];
  const texts = pieces(t);
  const most = t.surprise.map((nats, at) => [nats, at]).sort((a, b) => b[0] - a[0]).slice(0, MOST_SURPRISING);
  const visible = (text) => text.replaceAll("\n", "\u21b5").replaceAll("\t", "\u21e5").replaceAll(" ", "\u00b7") || "part of a character";
  return ["Most surprising, in nats: ", ...most.flatMap(([nats, at]) => [element("code", "", visible(texts[at])), `\u00a0${nats.toFixed(2)} `])];
}

const badgeOf = (t) => element("span", `badge ${t.correct ? "right" : t.correct === null ? "" : "wrong"}`, verdictOf(t));
const textOf = (t) => t.text ?? t.chain.map((round) => `${round.text}\n${round.verification ?? ""}`).join("\n");

function conversation(chain) {
  const turn = (who, text, ...heading) => element("li", `turn ${who}`, element("p", "note", ...heading), element("pre", "", text));
  const turns = chain.flatMap((round, n) => {
    const attempt = turn("attempt", round.text, `${n ? "Revision" : "First attempt"}, round ${n} `, badgeOf(round));
    const said = `Verifier: ${round.accepted ? "accepts" : "rejects"}${round.verdict === null ? ", by default, as it states no verdict" : ""}`;
    return round.verification === null ? [attempt] : [attempt, turn("verification", round.verification, said)];
  });
  return element("ul", "", ...turns);
}

function article(t) {
  if (!t) return element("article", "note", "This arm has no such transcript in the page.");
  const numbered = ["seed", "step"].map((name) => t[name] != null && `${name} ${t[name]}`);
  const parts = Object.entries(t.parts).map(([name, value]) => `${name} ${typeof value === "number" ? +value.toPrecision(3) : value}`);
  const facts = [t.arm, t.phase, t.junior && `junior ${t.junior}`, ...numbered, t.benchmark, `problem ${t.idx}, sample ${t.sample}`];
  facts.push(t.gold !== null && `gold: ${t.gold}`, ENDINGS[t.ending], t.ce != null && `${t.ce.toFixed(3)} nats a token`, ...parts);
  const prompt = t.prompt ? [element("details", "", element("summary", "note", "The whole prompt"), element("p", "problem", t.prompt))] : [];
  return element(
    "article",
    "",
    element("header", "", badgeOf(t), ` ${facts.filter(Boolean).join(" \u00b7 ")}`),
    element("p", "problem", t.problem),
    ...prompt,
    ...(t.detail ? [element("p", "problem detail", t.detail)] : []),
    t.chain ? conversation(t.chain) : element("pre", "", ...body(t, control("colour"))),
    ...(t.verification ? [element("details", "", element("summary", "note", "The verification"), element("pre", "", t.verification))] : []),
    element("p", "note remarks", ...remarks(t)),
  );
}

// The other arm's transcript of the same sample, or failing that of the same problem.
function counterpart(t, others) {
  const alike = others.filter((other) => ["phase", "benchmark", "idx"].every((name) => other[name] === t[name]));
  const likeness = (other) => ["junior", "step", "seed", "sample"].reduce((sum, name) => 2 * sum + (other[name] === t[name]), 0);
  return alike.sort((a, b) => likeness(b) - likeness(a))[0];
}

function showTranscripts() {
  const [search, problem, arm, beside] = [control("search").toLowerCase(), ...["problem", "arm", "beside"].map(control)];
  const wanted = Object.entries(FIELDS).map(([name, of]) => [control(name), of]).filter(([value]) => value);
  const matching = data.transcripts.filter(
    (t) =>
      wanted.every(([value, of]) => of(t) === value) &&
      (arm || t.arm !== beside) &&
      (!problem || t.idx === Number(problem)) &&
      (!search || `${t.problem}\n${textOf(t)}`.toLowerCase().includes(search)),
  );
  const last = Math.max(0, Math.ceil(matching.length / PAGE_SIZE) - 1);
  const page = Math.max(0, Math.min(last, parseInt(chosen("page")) || 0));
  const shown = matching.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  const others = data.transcripts.filter((t) => t.arm === beside);
  const list = Object.assign(document.getElementById("list"), { className: beside ? "beside" : "" });
  list.replaceChildren(...shown.flatMap((t) => (beside ? [t, counterpart(t, others)] : [t])).map(article));
  const isAbsent = problem && !data.transcripts.some((t) => t.idx === Number(problem));
  const position = `${page * PAGE_SIZE + 1} to ${page * PAGE_SIZE + shown.length} of ${matching.length}`;
  document.getElementById("position").textContent = shown.length ? position : isAbsent ? `problem ${problem} is not in this page` : "none match";
  for (const [id, target] of [["previous", page - 1], ["next", page + 1]]) {
    const button = document.getElementById(id);
    button.ariaDisabled = String(target < 0 || target > last); // a disabled button would lose the focus
    button.onclick = () => target < 0 || target > last || choose({ page: target });
  }
}

for (const [name, of] of Object.entries({ ...FIELDS, beside: FIELDS.arm })) {
  const values = [...new Set(data.transcripts.map(of))].filter(Boolean);
  filters[name].append(new Option(name === "beside" ? "none" : "all", ""), ...values.map((value) => new Option(value, value)));
  filters[name].parentElement.hidden = !values.length;
}
// Evaluations come before training, and one problem's transcripts stay together.
data.transcripts.sort((a, b) => (a.step ?? -1) - (b.step ?? -1) || a.idx - b.idx || a.sample - b.sample);
document.getElementById("scale").append(...[0, 0.5, 2, 8].map((nats) => shaded(` ${nats} `, nats)));
views.push(showTranscripts);
