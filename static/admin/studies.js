// A study's pages in the dashboard: the link for participants, and the design form.
const form = document.getElementById("design");

// Only the browser knows the prefix that a proxy adds to the link.
function completeInvitation() {
  const invitation = document.querySelector("[data-invitation]");
  if (!invitation?.dataset.invitation) return;
  const [link, code] = [new URL(invitation.dataset.invitation, location), invitation.querySelector("img")];
  invitation.querySelector("pre").textContent = link;
  invitation.querySelector(".notice").hidden = !/^(localhost|127\.[\d.]+|\[::1\])$/.test(link.hostname);
  code.src = `${code.src.split("?")[0]}?${new URLSearchParams({ link })}`;
  invitation.dataset.invitation = "";
}

function sayWhatTheDesignNeeds() {
  const { assignment, task, trials, practice, checks } = Object.fromEntries(new FormData(form));
  const lists = assignment === "within" ? 1 + form.querySelectorAll("[name=conditions]:checked").length : 1;
  const length = lists * trials + Number(practice) + Number(checks);
  const sources = length * (task === "grid" ? 9 : 1);
  if (length) document.getElementById("needs").textContent = `${length} trials a participant, which need ${sources} sources.`;
}

addEventListener("updated", completeInvitation);
completeInvitation();
form?.addEventListener("input", sayWhatTheDesignNeeds);

// The form's own buttons save it. Leaving the page in any other way asks first.
form?.addEventListener("input", () => form.toggleAttribute("data-unsaved", true));
form?.addEventListener("submit", () => form.removeAttribute("data-unsaved"));
addEventListener("beforeunload", (event) => {
  if (form?.hasAttribute("data-unsaved")) event.preventDefault();
});
