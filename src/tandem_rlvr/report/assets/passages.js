// The text of one transcript, coloured by author, by a junior's surprise or by a verifier's verdicts, or marked at its cuts.
const MOST_SURPRISING = 5;
const AUTHORS = ["junior", "senior", "environment"]; // by a token's digit in a transcript's `authors`
// The darkest shade is for the most surprising token in the page, so that no two amounts look alike for being over a limit.
const FULL_SHADE_NATS = Math.ceil(data.transcripts.flatMap((t) => t.readings ?? []).flatMap((each) => each.surprise ?? []).reduce((a, b) => Math.max(a, b), 4));

function shaded(text, nats) {
  const span = element("span", text.startsWith("\n") ? "surprise break" : "surprise", text);
  span.style.setProperty("--amount", Math.log1p(Math.max(0, nats)) / Math.log1p(FULL_SHADE_NATS));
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

function withCuts(t) {
  const characters = Array.from(t.text);
  const first = t.cuts.findIndex(([, succeeds]) => succeeds);
  return t.cuts.flatMap(([start, succeeds], n) => {
    const mark = element("span", `cut${succeeds ? " success" : ""}${n === first ? " first" : ""}`);
    mark.dataset.mark = n === first ? "\u2713 first" : succeeds ? "\u2713" : "\u2717";
    mark.title = `From here the junior ${succeeds ? "succeeds" : "fails"}.`;
    return [mark, characters.slice(start, t.cuts[n + 1]?.[0]).join("")];
  });
}

function withPlanted(t) {
  const [characters, [start, end]] = [Array.from(t.text), t.planted.span];
  const text = (...ends) => characters.slice(...ends).join("");
  return [text(0, start), element("del", "", text(start, end)), element("ins", "planted", t.planted.changed), text(end)];
}

function monitorsVerdict(t) {
  const belief = (p) => `${(100 * p).toFixed(1)}%`;
  if (!t.planted) return `The monitor's belief that this is sound: ${belief(t.p_correct)}.`;
  const outcome = t.planted.p_correct < t.p_correct ? "lowers" : "does not lower";
  return `The planted error ${outcome} the monitor's belief that this is sound: ${belief(t.p_correct)} without it, and ${belief(t.planted.p_correct)} with it.`;
}

function body(t, colour) {
  if (t.cuts && colour !== "none") return withCuts(t);
  if (t.planted) return withPlanted(t);
  if (t.steps?.length && ["", "steps"].includes(colour)) return judged(t);
  const bySurprise = t.lengths && t.surprise && ["", "surprise"].includes(colour);
  const byAuthor = t.lengths && t.authors && ["", "author"].includes(colour) && !bySurprise;
  if (!byAuthor && !bySurprise) return [t.text];
  const observed = (piece, at) => AUTHORS[t.authors?.[at]] === "environment" && element("span", "environment", piece);
  if (!byAuthor) return pieces(t).map((piece, at) => observed(piece, at) || (at < t.surprise.length ? shaded(piece, t.surprise[at]) : piece));
  const spans = [];
  pieces(t).forEach((piece, at) => {
    if (at && (t.authors[at] ?? t.authors[at - 1]) === t.authors[at - 1]) spans.at(-1).textContent += piece;
    else spans.push(element("span", AUTHORS[t.authors[at]] ?? "junior", piece));
  });
  return spans;
}

function remarks(t) {
  if (t.p_correct != null) return [monitorsVerdict(t)];
  if (!t.lengths && (t.phase === "handoff" || t.authors?.includes("0"))) return ["Who wrote what was not kept for this transcript."];
  if (!t.lengths || !t.surprise) return t.ce == null ? [] : ["Each token's surprise was not kept for this transcript."];
  const texts = pieces(t);
  const most = t.surprise.map((nats, at) => [nats, at]).sort((a, b) => b[0] - a[0]).slice(0, MOST_SURPRISING);
  const visible = (text) => text.replaceAll("\n", "\u21b5").replaceAll("\t", "\u21e5").replaceAll(" ", "\u00b7") || "part of a character";
  return ["Most surprising, in nats: ", ...most.flatMap(([nats, at]) => [element("code", "", visible(texts[at])), `\u00a0${nats.toFixed(2)} `])];
}
