// Lets someone who has only this page copy its table and save its figures.
for (const button of document.querySelectorAll("[data-copy]")) {
  const label = button.textContent;
  // Unlike navigator.clipboard, this also works on a page that is served without HTTPS.
  button.onclick = () => {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", button.dataset.copy);
      event.preventDefault();
    };
    document.addEventListener("copy", fill, { once: true });
    button.textContent = document.execCommand("copy") ? "Copied" : "The browser refused";
    setTimeout(() => (button.textContent = label), 1500);
  };
}
for (const link of document.querySelectorAll("[data-svg]")) {
  link.onclick = () => {
    const drawing = new XMLSerializer().serializeToString(link.closest("figure").querySelector("svg"));
    link.href = `data:image/svg+xml,${encodeURIComponent(drawing)}`;
  };
}
