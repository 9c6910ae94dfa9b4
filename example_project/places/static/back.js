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
  const filters = document.querySelector("aside");
  const keepOpen = () => (sessionStorage.choosing = "yes");
  filters.addEventListener("click", (event) => {
    if (event.target.closest("a, button")) keepOpen();
  });
  filters.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("input")) keepOpen();
  });
}
