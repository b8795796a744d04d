"""The kinds of call that workers send from the outbox. Each gets a thread, so a slow one holds up no other."""

from wheelyard.service.builds.notices import NOTICE
from wheelyard.service.builds.pull_statuses import COMMIT_STATUS
from wheelyard.service.uploads.sending import UPLOAD

CALL_KINDS = (NOTICE, COMMIT_STATUS, UPLOAD)
