// Runs before the first paint, so that a chosen theme does not flash. Without a choice, the system's holds.
document.documentElement.dataset.theme = localStorage.theme ?? "";

addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (localStorage.theme || system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = localStorage.theme = other === system ? "" : other;
});
