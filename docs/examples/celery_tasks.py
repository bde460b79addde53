"""Turns as Celery tasks. Set REDIS_URL and WORKSPACE, then run `celery -A celery_tasks worker`."""

import os

from celery import Celery

from iflow_sync import Pool, to_dict

app = Celery("celery_tasks", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
app.conf.worker_prefetch_multiplier = 1  # turns are long, so a busy worker must not hoard them

# This starts nothing, so it is safe before the fork. Each worker process warms its own agent.
pool = Pool(1, cwd=os.environ["WORKSPACE"], timeout=600)


@app.task
def ask(prompt, session_id=None):
    """Run one turn. Pass the result's `session_id` to go on, in whichever worker is free."""
    with pool.client(session_id=session_id) as client:
        return to_dict(client.chat(prompt))
