"""The chores of an API process. Each is a function in its subject's folder, and a line here."""

from wheelyard.service.audit.entries import remove_old_entries
from wheelyard.service.chores.new_releases import queue_new_releases
from wheelyard.service.chores.running import Chore
from wheelyard.service.pulls.expiry import empty_closed_indexes
from wheelyard.service.removal.finishing import finish_removals
from wheelyard.service.triggers.scheduled_retries import retry_after_outages
from wheelyard.service.triggers.schedules import queue_due_builds

CHORES = [
    Chore(queue_due_builds, 2),
    Chore(queue_new_releases, 2),
    Chore(retry_after_outages, 10),
    Chore(finish_removals, 2),
    Chore(remove_old_entries, 3600),
    Chore(empty_closed_indexes, 60),
]
