"""A chat page with approvals. Run `flask run` in this folder.

Whoever opens the page can approve commands that run as the server's user. Put it behind your own
login before you add a host to TRUSTED_HOSTS.
"""

import os
import secrets

from conversations import Conversations
from flask import Flask, Response, abort, render_template, request, session
from werkzeug.exceptions import HTTPException, ServiceUnavailable

from iflow_sync import AgentTimeoutError, IFlowError
from iflow_sync.web import SSE_HEADERS, sse

os.environ.setdefault("IFLOW_SYNC_AGENT", "demo")

app = Flask(__name__)
app.config.update(
    SECRET_KEY=secrets.token_hex(),  # conversations end with the process, so their cookies may too
    SESSION_COOKIE_SAMESITE="Lax",
    TRUSTED_HOSTS=["localhost", "127.0.0.1"],
    MAX_CONTENT_LENGTH=100_000,
    MAX_CONVERSATIONS=8,
    IDLE_SECONDS=900,
)
app.config.from_prefixed_env()  # such as FLASK_MAX_CONVERSATIONS=20

conversations = Conversations(app.config["MAX_CONVERSATIONS"], app.config["IDLE_SECONDS"])


@app.get("/")
def index():
    if "visitor" not in session:
        session.update(visitor=secrets.token_hex(), csrf_token=secrets.token_hex())
    conversation = conversations.get(session["visitor"])
    session["has_conversation"] = conversation is not None
    entries = conversation.client.history() if conversation else []
    history = [{"role": entry.role, "text": entry.text} for entry in entries if entry.text]
    return render_template("index.html", history=history)


@app.post("/chat")
def chat():
    prompt = request.form.get("message", "").strip()
    if not prompt:
        abort(400, "Type a message first.")
    conversation = conversations.get(session["visitor"]) or start_conversation()
    if not conversation.begin_turn():
        abort(409, "The agent is still answering you. Wait for it, or stop it.")
    try:
        conversation.stream = sse(conversation.client.send(prompt))
    except BaseException:
        conversation.close()
        session["has_conversation"] = False
        raise
    response = Response(conversation.stream, headers=SSE_HEADERS)
    response.call_on_close(conversation.end_turn)
    return response


def start_conversation():
    if session.pop("has_conversation", False):
        abort(410, "Your conversation has expired. Send again to start a new one.")
    try:
        conversation = conversations.start(session["visitor"])
    except AgentTimeoutError:
        raise ServiceUnavailable("Every agent is busy. Try again soon.", retry_after=30) from None
    session["has_conversation"] = True
    return conversation


@app.post("/permission")
def permission():
    conversation = conversations.get(session["visitor"])
    stream = conversation and conversation.stream
    if not (stream and stream.answer(request.form["id"], request.form["allow"] == "true")):
        abort(409, "That request is no longer open.")
    return "", 204


@app.post("/stop")
def stop():
    if conversation := conversations.get(session["visitor"]):
        conversation.client.abort()
    return "", 204


@app.post("/reset")
def reset():
    if conversation := conversations.get(session["visitor"]):
        conversation.close()
    session["has_conversation"] = False
    return "", 204


@app.before_request
def check_csrf_token():
    if request.method not in ("GET", "HEAD", "OPTIONS"):
        expected, given = session.get("csrf_token"), request.headers.get("X-CSRF-Token", "")
        if not (expected and secrets.compare_digest(expected.encode(), given.encode())):
            abort(403, "This page is out of date. Reload it.")


@app.after_request
def confine_page(response):
    # With no framing, another site cannot trick a visitor into pressing Approve.
    response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
    return response


@app.errorhandler(HTTPException)
def refusal(error):
    response = error.get_response()
    response.content_type = "application/json"
    response.data = app.json.dumps({"message": error.description})
    return response


@app.errorhandler(IFlowError)
def agent_failure(error):
    app.logger.error("The agent failed: %s", error)  # its words may hold paths and stderr
    return {"message": "The agent is not available. Send again to start a new conversation."}, 502
