from django.db import transaction

from .models import Note


class Notebook:
    """One visitor's notes. The model fills in a tool's arguments, so the visitor is not one."""

    def __init__(self, visitor):
        self._visitor = visitor

    def list_notes(self) -> list[str]:
        """List the user's latest notes, newest first."""
        notes = Note.objects.filter(visitor=self._visitor).order_by("-id")
        return list(notes.values_list("text", flat=True)[:50])

    def add_note(self, text: str) -> str:
        """Save a note for the user."""
        note = Note(visitor=self._visitor, text=text)
        note.full_clean()
        # The turn goes on after a tool's exception. The savepoint keeps its transaction usable.
        with transaction.atomic():
            note.save()
        return "Saved."
