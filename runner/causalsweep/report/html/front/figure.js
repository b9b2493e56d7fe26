// Figures, which enlarge, and the links that download a figure's or a table's files.

function fileLinks(paths) {
  const link = (path) => {
    const name = path.split("/").pop();
    const save = async () => html("a", { href: await source.url(path), download: name }).click();
    return button(name.split(".").pop(), save, { class: "link", title: `Download ${name}` });
  };
  const held = paths.filter(source.holds);
  return held.length > 0 && html("span", { class: "files" }, held.map(link));
}

function picture(figure) {
  const image = html("img", { alt: figure.title });
  source.url(figure.files[0]).then((url) => (image.src = url));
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
      fileLinks(figure.files),
    ),
    picture(figure),
    note(figure.caption),
  );
  document.body.append(dialog);
  dialog.showModal();
}

function figureView(figure) {
  const isHeld = source.holds(figure.files[0]);
  return html(
    "figure",
    { id: `figure-${figure.name}` },
    html("div", { class: "tools" }, html("h3", {}, figure.title), fileLinks(figure.files)),
    isHeld
      ? button(picture(figure), () => enlarge(figure), { class: "zoom", title: "Enlarge" })
      : note(`This figure is too large for the page. The run's folder has ${figure.files[0]}.`),
    html("figcaption", { class: "note" }, figure.caption),
  );
}
