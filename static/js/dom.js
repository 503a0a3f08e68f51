// Helpers for the DOM. Strings become text, never markup.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const cssVariable = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

export const dataOf = (id) => JSON.parse(document.getElementById(id).textContent);
