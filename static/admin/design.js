// Says how many sources a design needs while it is being edited. The server checks it on saving.
const form = document.getElementById("design");

form.addEventListener("input", () => {
  const { assignment, task, trials, practice, checks } = Object.fromEntries(new FormData(form));
  const lists = assignment === "within" ? 1 + form.querySelectorAll("[name=conditions]:checked").length : 1;
  const length = lists * trials + Number(practice) + Number(checks);
  const sources = length * (task === "grid" ? 9 : 1);
  document.getElementById("needs").textContent = `${length} trials a participant, which need ${sources} sources.`;
});

// The form's own buttons save it. Leaving the page in any other way asks first.
form.addEventListener("input", () => form.toggleAttribute("data-unsaved", true));
form.addEventListener("submit", () => form.removeAttribute("data-unsaved"));
addEventListener("beforeunload", (event) => {
  if (form.hasAttribute("data-unsaved")) event.preventDefault();
});
