// Making elements. Strings become text, never markup.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

export const dataOf = (id) => JSON.parse(document.getElementById(id).textContent);
