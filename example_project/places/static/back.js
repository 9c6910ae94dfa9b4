// Back may bring a page as it was left, with what was typed for the next one still in its boxes.
// autocomplete="off" sees to a page that is loaded again, and this to one that the browser kept.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const form of document.forms) form.reset();
});

// On a phone, choosing one filter loads a new page, where the others should still be unfolded.
const fold = document.querySelector(".fold");
if (fold) {
  fold.open ||= Boolean(sessionStorage.choosing);
  delete sessionStorage.choosing;
  for (const list of document.querySelectorAll(".facets"))
    list.addEventListener("click", () => (sessionStorage.choosing = "yes"));
}
