"use strict";
// The address is the only record of what is chosen, so that the controls and the views agree after Back or a reload.
// Model text reaches the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const views = [];
const chosen = (name) => new URLSearchParams(location.hash.slice(1)).get(name) ?? "";

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function choose(changes, isTyping) {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) value ? state.set(name, value) : state.delete(name);
  history[isTyping ? "replaceState" : "pushState"](null, "", `#${state}`);
  render();
}

function render() {
  for (const control of document.querySelectorAll("form [name]")) {
    if (control.value !== chosen(control.name)) control.value = chosen(control.name);
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
  views.forEach((view) => view());
}

const control = (name) => document.querySelector(`form [name=${name}]`)?.value ?? "";

for (const form of document.forms) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    const changes = { [target.name]: target.value, ...(form.id === "filters" && { page: "" }) };
    choose(changes, target.tagName === "INPUT" && chosen(target.name));
  });
}
for (const section of document.querySelectorAll("main section")) {
  const link = element("a", "", section.dataset.name ?? section.querySelector("h2").textContent);
  link.href = `#section=${section.id}`;
  link.addEventListener("click", (event) => {
    event.preventDefault(); // Following the link would forget the other choices.
    choose({ section: section.id });
    section.scrollIntoView();
  });
  document.getElementById("contents").append(link);
}
addEventListener("load", () => setTimeout(() => scrollY || document.getElementById(chosen("section"))?.scrollIntoView()));
for (const event of ["pageshow", "popstate"]) addEventListener(event, render);
