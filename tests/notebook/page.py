"""HTML as a browser reads it."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements = []
        """Each tag, with its attributes."""
        self.texts = []
        """Each text node, with the tags around it."""
        self._open = []
        self.feed(html)
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag not in ("br", "hr"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, text):
        if "style" not in self._open:
            self.texts.append((text, set(self._open)))

    @property
    def text(self):
        return "".join(text for text, _ in self.texts)

    def inside(self, tag):
        return [text for text, tags in self.texts if tag in tags]

    def assert_inert(self):
        allowed = "style div span p pre code b strong em s a ul ol li blockquote details summary"
        allowed += " ins del table thead tbody tr th td h1 h2 h3 h4 h5 h6 br hr"
        assert [tag for tag, _ in self.elements].count("style") == 1
        for tag, attributes in self.elements:
            assert tag in allowed.split()
            assert set(attributes) <= {"class", "title", "href", "target", "rel", "start", "style"}
            assert attributes.get("href", "mailto:").lower().startswith(("http", "mailto:"))
            assert attributes.get("style", "text-align:").startswith("text-align:")
            for name in attributes.get("class", "").split():
                assert name.startswith("iflow") or name.endswith("_ignore")
        for text, tags in self.texts:
            if tags.isdisjoint({"pre", "code"}):  # which typesetters skip
                assert len(text) == 1 or not {"$", "\\"} & set(text)
