"""One conversation per visitor, in this process's memory: bounded in number, closed when idle."""

import tempfile
import threading

from iflow_sync import Pool


class Conversations:
    def __init__(self, size, idle_seconds):
        self._pool = Pool(
            size,
            wait_timeout=0,  # a place may stay taken for minutes, so waiting would not help
            permission_mode="manual",  # requests go to the page
            timeout=900,
            keep_warm=0,  # an agent ends with its folder
        )
        self._idle_seconds = idle_seconds
        self._by_visitor = {}
        self._lock = threading.Lock()

    def get(self, visitor):
        conversation = self._by_visitor.get(visitor)
        return conversation if conversation and conversation.is_open else None

    def start(self, visitor):
        """Raises `AgentTimeoutError` if the pool is full."""
        with self._lock:
            self._by_visitor = {key: kept for key, kept in self._by_visitor.items() if kept.is_open}
            if visitor not in self._by_visitor:
                self._by_visitor[visitor] = Conversation(self._pool, self._idle_seconds)
            return self._by_visitor[visitor]


class Conversation:
    def __init__(self, pool, idle_seconds):
        # An agent reads its folder unasked, so that holds neither the app nor others' files.
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        try:
            self.client = pool.client(cwd=self._folder.name)
        except BaseException:
            self._folder.cleanup()
            raise
        self.stream = None
        self.is_open = True
        self._idle_seconds = idle_seconds
        self._turn = threading.Lock()
        self._expiry = None

    def begin_turn(self):
        """False if a turn is running. One whose page was just closed gets time to end."""
        if not self._turn.acquire(timeout=3):
            return False
        self._cancel_expiry()
        return True

    def end_turn(self):
        if self.is_open:
            self._expiry = threading.Timer(self._idle_seconds, self.close)
            self._expiry.daemon = True
            self._expiry.start()
        self._turn.release()

    def close(self):
        self.is_open = False
        self._cancel_expiry()
        self.client.close()
        self._folder.cleanup()

    def _cancel_expiry(self):
        if self._expiry:
            self._expiry.cancel()
