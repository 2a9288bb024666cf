const examples = [...document.querySelectorAll("article")];
const menus = [...document.querySelectorAll("#filters select")];

function filter() {
  for (const example of examples) {
    example.hidden = menus.some((menu) => menu.value && menu.value !== example.dataset[menu.name]);
  }
  const shown = examples.filter((example) => !example.hidden).length;
  document.querySelector("#filters output").textContent = `${shown} of ${examples.length}`;
}

for (const menu of menus) {
  const values = [...new Set(examples.map((example) => example.dataset[menu.name]))];
  values.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  menu.append(...values.map((value) => new Option(value, value)));
  menu.addEventListener("change", filter);
}
filter();
