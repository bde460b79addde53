"""Each question is a conversation of its own, so any worker can serve any request."""

import logging
import secrets

from django import forms
from django.conf import settings
from django.db import OperationalError, transaction
from django.http import StreamingHttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST, require_safe

from iflow_sync import IFlowError, Pool
from iflow_sync.web import SSE_HEADERS, sse

from .tools import Notebook

logger = logging.getLogger(__name__)

# Nobody is asked for permission, so the agent's own edits and commands are denied.
pool = Pool(
    settings.AGENT_POOL_SIZE,
    wait_timeout=settings.AGENT_POOL_WAIT,
    timeout=120,
    cwd=settings.AGENT_FOLDER,
)


class QuestionForm(forms.Form):
    question = forms.CharField(max_length=1000)


@require_safe
def index(request):
    return page(request)


@require_POST
def ask(request):
    """Tools run on this thread, in this transaction: a turn that fails leaves no notes."""
    form, notebook = QuestionForm(request.POST), notebook_of(request)
    if not form.is_valid():
        return page(request, status=400, error=form.errors["question"][0])
    question = form.cleaned_data["question"]
    try:
        tools = [notebook.list_notes, notebook.add_note]
        with pool.client(tools=tools) as client, transaction.atomic():
            notebook.add_note(f"Asked: {question}")
            answer = client.chat(question)
    except (IFlowError, OperationalError) as error:
        return failure(request, error)
    return page(request, answer=answer)


@require_POST
def stream(request):
    """The body is read after the view returns, outside any transaction, so its tool only reads."""
    form, notebook = QuestionForm(request.POST), notebook_of(request)
    if not form.is_valid():
        return page(request, status=400, error=form.errors["question"][0])
    try:
        body = sse(pool, form.cleaned_data["question"], tools=[notebook.list_notes])
    except IFlowError as error:
        return failure(request, error)
    return StreamingHttpResponse(body, headers=SSE_HEADERS)


def notebook_of(request):
    # With logins, this is request.user.
    return Notebook(request.session.setdefault("visitor", secrets.token_hex()))


def page(request, status=200, **context):
    context["notes"] = notebook_of(request).list_notes()
    return render(request, "notes/index.html", context, status=status)


def failure(request, error):
    logger.error("A question got no answer: %s", error)  # its words may hold paths and stderr
    if isinstance(error, IFlowError) and error.phase != "pool":
        return page(request, status=502, error="The agent could not answer. Nothing was saved.")
    response = page(request, status=503, error="The server is busy. Try again soon.")
    response["Retry-After"] = "10"
    return response
