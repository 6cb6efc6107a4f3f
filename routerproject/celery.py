"""The Celery app. Web workers never import it."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "routerproject.settings")

app = Celery("tierline")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
app.set_default()  # Otherwise other threads would bind shared tasks to an unconfigured app.
