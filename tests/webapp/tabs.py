"""A page that stays open in a browser's tab, and sends its forms as a browser would."""

from urllib.parse import urljoin

from bs4 import BeautifulSoup


class Tab:
    def __init__(self, client, path):
        self.client = client
        self._show(client.get(path))

    @property
    def text(self):
        return self.page.get_text(" ")

    def form(self, selector):
        """Returns the form that holds the element."""
        element = self.page.select_one(selector)
        assert element, f"The page has no {selector}."
        return element if element.name == "form" else element.find_parent("form")

    def values(self, selector):
        values = {}
        for field in self.form(selector).select("input[name], select[name], textarea[name]"):
            if field.name == "select":
                option = field.select_one("option[selected]") or field.select_one("option")
                values[field["name"]] = option.get("value", option.text)
            elif field.name == "textarea":
                values[field["name"]] = field.text
            elif field.get("type") == "checkbox":
                values[field["name"]] = "on" if field.has_attr("checked") else None
            elif field.get("type") != "file":
                values[field["name"]] = field.get("value", "")
        return values

    def send(self, selector, **typed):
        """Presses the button, or submits the form that holds the element. The tab stays as Back would find it."""
        element, values = self.page.select_one(selector), self.values(selector) | typed
        if element.name == "button" and element.has_attr("name"):
            values[element["name"]] = element.get("value", "")
        action = element.get("formaction") or self.form(selector).get("action", "")
        sent = {name: value for name, value in values.items() if value is not None}
        return self.client.post(urljoin(self.path, action), sent, follow=True)

    def submit(self, selector, **typed):
        """Sends the form as `send` does, shows the response in the tab, and returns its status."""
        response = self.send(selector, **typed)
        self._show(response)
        return response.status_code

    def _show(self, response):
        self.path, self.page = response.wsgi_request.get_full_path(), BeautifulSoup(response.text, "html.parser")
