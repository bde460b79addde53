"""Images, sounds and documents in the gateway's AG-UI runs."""

import base64

from . import sse_support
from .sse_support import run_input

serve = sse_support.serve

BINARY = base64.b64encode(b"\x89PNG\0").decode()
WORDS = {"type": "text", "text": "Look"}


def part(mime_type, value=BINARY, source="data"):
    return {"type": "image", "source": {"type": source, "value": value, "mimeType": mime_type}}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def run(site, *contents, **more):
    assert list(site.stream("/agui", **run_input(*contents, **more)))[-1][0] == "RUN_FINISHED"
    frames = [frame for frame in site.agent.received if frame.get("method") == "session/prompt"]
    return frames[-1]["params"]["prompt"]


def test_a_clients_files_reach_the_agent(serve, tmp_path):
    site = serve("Seen.")
    (path := tmp_path / "dot.png").write_bytes(base64.b64decode(BINARY))
    assert site.client("agui").chat("Look", files=path) == "Seen."
    image = {"type": "image", "mimeType": "image/png", "data": BINARY}
    assert site.agent.wait_for("session/prompt")["params"]["prompt"] == [WORDS, image]


def test_each_inline_form_is_taken_and_a_document_is_quoted(serve):
    site = serve("Seen.")
    older = {"type": "binary", "mimeType": "audio/wav", "data": BINARY}
    assert run(site, [older, part(None, f"data:image/gif;base64,{BINARY}", "url")]) == [
        {"type": "audio", "mimeType": "audio/wav", "data": BINARY},
        {"type": "image", "mimeType": "image/gif", "data": BINARY},
    ]
    [quoted] = run(site, [WORDS, part("text/csv", encoded("é,1"))])
    assert quoted["text"] == "Look\n\nContents of attachment 1:\né,1"


def test_files_keep_their_names_and_places_and_may_be_empty(serve):
    site = serve("Seen.")
    older = {"type": "binary", "mimeType": "text/csv", "data": encoded("1"), "filename": "b.csv"}
    empty = {**part("text/csv", ""), "metadata": {"filename": "a.csv"}}
    [quoted] = run(site, [older, WORDS, empty])
    assert quoted["text"] == "Contents of b.csv:\n1\n\nLook\n\nContents of a.csv:\n"
    marked, *images = run(site, [part("image/png"), WORDS, part("image/gif")])
    assert marked["text"] == "[Attached image 1]\n\nLook\n\n[Attached image 2]"
    assert [image["mimeType"] for image in images] == ["image/png", "image/gif"]
    marked, _ = run(site, [{**part("image/png"), "metadata": {"name": "a.png"}}])
    assert marked["text"] == "[Attached image 1: a.png]"


def test_a_command_is_expanded_beside_context_history_and_documents(serve):
    site = serve("Seen.", commands={"review": "Check $ARGUMENTS well"})
    context = [{"description": "page", "value": "home"}]
    [told] = run(site, "Hi", "Hello", "/review a.py", context=context)
    assert told["text"].endswith("</context>\n\nCheck a.py well")
    [told] = run(site, [{"type": "text", "text": "/review it"}, part("text/csv", encoded("1"))])
    assert told["text"] == "Check it well\n\nContents of attachment 1:\n1"


def test_an_image_is_sent_once_and_its_edit_starts_anew(serve):
    site, first = serve("Seen."), [WORDS, part("image/png")]
    run(site, first)
    assert run(site, first, "Seen.", "More") == [{"type": "text", "text": "More"}]
    [told] = run(site, [WORDS, part("image/png", "AAAA")], "Seen.", "More", "Seen.", "Again")
    assert "user: Look\n\n(1 attachment(s)" in told["text"]


def test_what_is_not_inline_or_not_readable_is_refused(serve, tmp_path):
    site = serve()
    (path := tmp_path / "notes.txt").write_text("private")
    for given, advice in (
        (part("image/png", f"{site.url}/status", "url"), "inline"),
        (part("text/plain", path.as_uri(), "url"), "inline"),
        (part("text/plain", str(path), "file"), "inline"),
        (part(1, 2, []), "inline"),
        (part("image/png", "é"), "not base64"),
        (part("application/pdf"), "not an image"),
        (part("application/pdf", encoded("%PDF-1.4")), "not an image"),
        (part("image/png", ""), "is empty"),
    ):
        refused = site.post("/agui", **run_input([WORDS, given]))
        assert refused.status_code == 400 and advice in refused.json()["message"]
    assert site.agent.received == []


def test_an_agent_that_takes_no_images_says_so_and_the_thread_goes_on(serve):
    site = serve("Hi", results={"initialize": {"agentCapabilities": {}}})
    run(site, "First")
    refused = site.post("/agui", **run_input("First", "Hi", [part("image/png")]))
    assert (refused.status_code, refused.json()["error"]) == (400, "UnsupportedOptionError")
    assert "image attachments" in refused.json()["message"]
    assert run(site, "First", "Hi", "Look") == [WORDS]
