"""Reads the proxy's own pages."""

import base64
import json
from html.parser import HTMLParser

from tests.support.upstream import eventually, send
from tests.support.wire import encode

OUR_TAGS = {
    *("html", "head", "meta", "link", "title", "style", "body", "header", "h1", "h2", "h3", "p"),
    *("a", "code", "strong", "span", "div", "table", "tr", "th", "td", "ul", "li", "dl", "dt"),
    *("dd", "details", "summary", "ins", "del"),
}


class Page(HTMLParser):
    def __init__(self, port, path="", headers=None, prefix=""):
        super().__init__()
        self.tags, self.links, self.marked = set(), [], {"ins": [], "del": []}
        self._pieces, self._mark = [], None
        self.reply = send(port, "GET", f"{prefix}/_toolmend/{path}", None, headers)
        self.source = self.reply.read().decode()
        self.feed(self.source)
        self.exact_text = "".join(self._pieces)
        self.text = " ".join(self.exact_text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [dict(attrs)["href"]] if tag == "a" else []
        self._pieces += " " * (tag in ("td", "dd"))
        if tag in self.marked:
            self._mark = tag

    def handle_endtag(self, tag):
        if tag == self._mark:
            self._mark = None

    def handle_data(self, data):
        self._pieces.append(data)
        if self._mark:
            self.marked[self._mark].append(data.strip())

    @property
    def refreshes(self):
        return 'http-equiv="refresh"' in self.source

    @property
    def is_only_text(self):
        is_printable = self.source.replace("\n", "").replace("\t", "").isprintable()
        return self.tags <= OUR_TAGS and is_printable


def turns_of(port, headers=None):
    return json.load(send(port, "GET", "/_toolmend/turns.json", None, headers))["turns"]


def ended_turn(port, headers=None):
    """The newest, once it has ended. A client can have its reply a moment before that."""
    return eventually(lambda: [t for t in turns_of(port, headers)[:1] if t["state"] != "open"])[0]


def page_of_last_turn(port, headers=None):
    return Page(port, f"turns/{ended_turn(port, headers)['id']}", headers)


def password(key):
    return {"Authorization": "Basic " + base64.b64encode(b"me:" + key.encode()).decode()}


def errs(status, words):
    return lambda exchange: exchange.whole(encode({"error": words}), status=f"{status} No")


def refusing_tools(otherwise, words="m does not support tools"):
    def script(exchange):
        (errs(400, words) if b'"tools"' in exchange.received.body else otherwise)(exchange)

    return script
