// A <line-chart> as a PNG file, with its title and legend, for a slide or a paper.

const PAINT = ["fill", "fill-opacity", "stroke", "stroke-width", "stroke-dasharray", "opacity"];
const STYLES = [...PAINT, "stroke-linejoin", "font-family", "font-size", "text-anchor"];
const DENSITY = 2;
const ROW = 20;

export async function saveChart(chart, title) {
  const [svg, card] = [chart.querySelector("svg"), getComputedStyle(chart.closest(".card"))];
  const keys = chart.spec.series.filter((own) => !own.faint);
  const [width, height] = [chart.clientWidth, chart.clientHeight];
  const canvas = Object.assign(document.createElement("canvas"), {
    width: DENSITY * width,
    height: DENSITY * (height + ROW * (keys.length + 3)),
  });
  const pen = canvas.getContext("2d");
  const paint = (colour) => Object.assign(pen, { fillStyle: colour });
  paint(card.backgroundColor).fillRect(0, 0, canvas.width, canvas.height);
  pen.scale(DENSITY, DENSITY);
  pen.drawImage(await asImage(svg, width, height), 0, 2 * ROW);
  pen.font = `600 14px ${card.fontFamily}`;
  paint(card.color).fillText(title, 16, 1.3 * ROW);
  pen.font = `13px ${card.fontFamily}`;
  keys.forEach(({ name, colour }, index) => {
    const down = height + ROW * (index + 3);
    chart.style.color = `var(${colour})`; // only an element can resolve light-dark()
    paint(getComputedStyle(chart).color).fillRect(16, down - 6, 14, 3);
    paint(card.color).fillText(name, 38, down);
  });
  chart.style.color = "";
  const link = { href: canvas.toDataURL(), download: `${title}.png` };
  Object.assign(document.createElement("a"), link).click();
}

/** An image sees no style sheet, so each element takes its looks along. */
async function asImage(svg, width, height) {
  const copy = svg.cloneNode(true);
  const copies = copy.querySelectorAll("*");
  svg.querySelectorAll("*").forEach((element, index) => {
    const style = getComputedStyle(element);
    for (const name of STYLES) copies[index].setAttribute(name, style.getPropertyValue(name));
  });
  copy.querySelector(".cursor").remove();
  copy.setAttribute("width", width);
  copy.setAttribute("height", height);
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(copy))}`;
  await image.decode();
  return image;
}
