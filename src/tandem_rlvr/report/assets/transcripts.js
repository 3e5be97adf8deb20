const PAGE_SIZE = 10;
const ENDINGS = { stop: "", length: "truncated", rounds: "out of rounds or turns", room: "out of room" };
const filters = document.getElementById("filters").elements;
const verdictOf = (t) => (t.status === "passed" ? "passed" : t.correct ? "right" : t.correct === null ? "no verdict" : t.status === "graded" ? "wrong" : t.status.replace("_", " "));
const field = (name) => (t) => String(t[name] ?? "");
const FIELDS = { ...Object.fromEntries(["arm", "phase", "benchmark", "junior", "seed", "step"].map((name) => [name, field(name)])), verdict: verdictOf };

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

// A solo text may have been read by several juniors. It is shown with the chosen one's surprise, or else the first one's.
const asRead = (t) => ({ ...t, ...(t.readings?.find((each) => each.junior === control("junior")) ?? t.readings?.[0]) });
const folded = (title, text) => (text ? [element("details", "", element("summary", "note", title), element("pre", "", text))] : []);

function article(t) {
  if (!t) return element("article", "note", "The page has no such transcript to put beside this one.");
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
    ...folded("The verification", t.verification),
    ...folded("What the junior wrote from its first success", t.finished),
    element("p", "note remarks", ...remarks(t)),
  );
}

// The other arm's or step's transcript of the same sample, or failing that of the same problem.
// A run seldom trains on a problem twice, so at another step of training the rollout at the same place in the list will do.
function counterpart(t, others, place) {
  const ofPhase = others.filter((other) => other.phase === t.phase && (control("beside") || other.arm === t.arm));
  const alike = ofPhase.filter((other) => other.benchmark === t.benchmark && other.idx === t.idx);
  const likeness = (other) => ["junior", "step", "seed", "sample"].reduce((sum, name) => 2 * sum + (other[name] === t[name]), 0);
  const ofSeed = ofPhase.filter((other) => other.seed === t.seed);
  const instead = control("beside_step") && t.phase === "training" ? ofSeed[place % ofSeed.length] : undefined;
  return alike.sort((a, b) => likeness(b) - likeness(a))[0] ?? instead;
}

function showTranscripts() {
  const [search, problem, arm, beside, besideStep] = [control("search").toLowerCase(), ...["problem", "arm", "beside", "beside_step"].map(control)];
  const wanted = Object.entries(FIELDS).map(([name, of]) => [control(name), of]).filter(([value]) => value);
  const all = data.transcripts.map(asRead);
  const matching = all.filter(
    (t) =>
      wanted.every(([value, of]) => of(t) === value) &&
      (arm || t.arm !== beside) &&
      (!besideStep || (t.step != null && (beside || FIELDS.step(t) !== besideStep))) &&
      (!problem || t.idx === Number(problem)) &&
      (!search || `${t.problem}\n${textOf(t)}`.toLowerCase().includes(search)),
  );
  const last = Math.max(0, Math.ceil(matching.length / PAGE_SIZE) - 1);
  const page = Math.max(0, Math.min(last, parseInt(chosen("page")) || 0));
  const shown = matching.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  const inPairs = beside || besideStep;
  const others = all.filter((t) => (!beside || t.arm === beside) && (!besideStep || FIELDS.step(t) === besideStep));
  const list = Object.assign(document.getElementById("list"), { className: inPairs ? "beside" : "" });
  list.replaceChildren(...shown.flatMap((t, n) => (inPairs ? [t, counterpart(t, others, page * PAGE_SIZE + n)] : [t])).map(article));
  const isAbsent = problem && !data.transcripts.some((t) => t.idx === Number(problem));
  const position = `${page * PAGE_SIZE + 1} to ${page * PAGE_SIZE + shown.length} of ${matching.length}`;
  document.getElementById("position").textContent = shown.length ? position : isAbsent ? `problem ${problem} is not in this page` : "none match";
  for (const [id, target] of [["previous", page - 1], ["next", page + 1]]) {
    const button = document.getElementById(id);
    button.ariaDisabled = String(target < 0 || target > last); // a disabled button would lose the focus
    button.onclick = () => target < 0 || target > last || choose({ page: target });
  }
}

const withEachReading = data.transcripts.flatMap((t) => [t, ...(t.readings ?? []).map((each) => ({ ...t, ...each }))]);
for (const [name, of] of Object.entries({ ...FIELDS, beside: FIELDS.arm, beside_step: FIELDS.step })) {
  const values = [...new Set(withEachReading.map(of))].filter(Boolean);
  if (name.endsWith("step")) values.sort((a, b) => a - b);
  filters[name].append(new Option(name.startsWith("beside") ? "none" : "all", ""), ...values.map((value) => new Option(value, value)));
  filters[name].parentElement.hidden = !values.length;
}
// Evaluations come before training, and one problem's transcripts stay together.
data.transcripts.sort((a, b) => (a.step ?? -1) - (b.step ?? -1) || a.idx - b.idx || a.sample - b.sample);
document.getElementById("scale").append(...[0, 0.5, 2, Math.round(FULL_SHADE_NATS * 0.7), FULL_SHADE_NATS].map((nats) => shaded(` ${nats} `, nats)));
document.getElementById("clear").onclick = () => choose(Object.fromEntries(["page", ...[...filters].map((each) => each.name)].map((name) => [name, ""])));
views.push(showTranscripts);
