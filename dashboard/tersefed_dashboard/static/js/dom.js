// Views describe elements with `h`, and `render` changes the page to match, keeping focus and
// selection. Strings only ever become text nodes or attribute values, so users' text stays text.

const SVG = new Set(["svg", "g", "path", "circle", "text"]);
const PROPERTIES = /^(on|checked$|value$|spec$)/;

/** `selector` is like "td.figure". Children that are null, undefined or false are left out. */
export function h(selector, props, ...children) {
  return { selector, props: props ?? {}, children };
}

export function render(parent, children) {
  const counts = new Map();
  const wanted = new Map();
  for (const child of children.flat(Infinity)) {
    if (child == null || child === false || child === "") continue;
    const kind = child.selector ?? "#text";
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    wanted.set(`${kind} ${child.props?.key ?? counts.get(kind)}`, child);
  }
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    if (wanted.has(node.identity)) kept.set(node.identity, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = kept.get(identity) ?? Object.assign(create(child), { identity });
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, child);
  }
}

function create(child) {
  if (!child.selector) return document.createTextNode("");
  const tag = child.selector.split(".")[0];
  if (SVG.has(tag)) return document.createElementNS("http://www.w3.org/2000/svg", tag);
  return document.createElement(tag);
}

function update(node, child) {
  if (!child.selector) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  const [tag, ...classes] = child.selector.split(".");
  if (!tag.includes("-")) render(node, child.children); // a custom element fills itself
  const { key, ...props } = child.props;
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  const before = node.props ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    if (props[name] !== before[name]) set(node, name, props[name]);
  }
  node.props = props;
}

function set(node, name, value) {
  if (PROPERTIES.test(name)) node[name] = value;
  else if (name.startsWith("--") || name === "left" || name === "right") {
    node.style.setProperty(name, value ?? "");
  } else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
