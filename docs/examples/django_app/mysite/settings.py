import os
import secrets
from pathlib import Path

os.environ.setdefault("IFLOW_SYNC_AGENT", "demo")

DATA_DIR = Path(os.environ.get("NOTES_DATA_DIR") or Path(__file__).resolve().parents[1] / "data")
DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)

# An agent reads its folder unasked, so it gets an empty one, away from the key and the database.
AGENT_FOLDER = DATA_DIR / "agent"
AGENT_FOLDER.mkdir(exist_ok=True)
AGENT_POOL_SIZE = int(os.environ.get("NOTES_POOL_SIZE", "4"))
AGENT_POOL_WAIT = float(os.environ.get("NOTES_POOL_WAIT", "30"))

_key_file = DATA_DIR / "secret_key"
if not _key_file.exists():
    _key_file.write_text(secrets.token_hex())
SECRET_KEY = _key_file.read_text()

ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "mysite.urls"
INSTALLED_APPS = ["notes"]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}

DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA_DIR / "notes.sqlite3",
        # SQLite has one writer, so turns in a transaction queue. With PostgreSQL they overlap.
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 60,
            "init_command": "PRAGMA journal_mode=WAL",
        },
    }
}
