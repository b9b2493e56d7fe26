// Figures, which enlarge, and the links that download a figure's or a table's files.

// The run's data holds each file, so a figure is always as new as the numbers beside it.
async function urlOf(packed, type = "application/octet-stream") {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return URL.createObjectURL(new Blob([await new Response(stream).arrayBuffer()], { type }));
}

function fileLinks({ name, files = {} }) {
  const links = Object.entries(files).map(([format, packed]) => {
    const download = `${name}.${format}`;
    const save = async () => html("a", { href: await urlOf(packed), download }).click();
    return button(format, save, { class: "link", title: `Download ${download}` });
  });
  return links.length > 0 && html("span", { class: "files" }, links);
}

function picture(figure) {
  const image = html("img", { alt: figure.title });
  urlOf(figure.files.svg, "image/svg+xml").then((url) => (image.src = url));
  return image;
}

function enlarge(figure) {
  const close = () => dialog.close();
  const dialog = html(
    "dialog",
    {
      "aria-label": figure.title,
      onclose: () => dialog.remove(),
      onclick: ({ target }) => target === dialog && close(),
    },
    html(
      "div",
      { class: "tools" },
      html("h3", {}, figure.title),
      button("Close", close),
      fileLinks(figure),
    ),
    picture(figure),
    note(figure.caption),
  );
  document.body.append(dialog);
  dialog.showModal();
}

function figureView(figure) {
  return html(
    "figure",
    { id: `figure-${figure.name}` },
    html("div", { class: "tools" }, html("h3", {}, figure.title), fileLinks(figure)),
    figure.files.svg
      ? button(picture(figure), () => enlarge(figure), { class: "zoom", title: "Enlarge" })
      : note(`This figure is too large for the page. The run's folder has figures/${figure.name}.pdf.`),
    html("figcaption", { class: "note" }, figure.caption),
  );
}
