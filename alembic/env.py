"""Run by Alembic, from `wheelyard` or from its own command line."""

from alembic import context

from wheelyard.core.settings import load_settings
from wheelyard.service.database.connection import open_engine
from wheelyard.service.database.summaries import WHEEL_SEARCH, TotalRow

# Altering a table means copying it and dropping the old one, which foreign keys would refuse.
engine = open_engine(context.config.attributes.get("settings") or load_settings(), foreign_keys=False)
try:
    with engine.execution_options(writes=True).begin() as connection:
        context.configure(
            connection,
            target_metadata=TotalRow.metadata,
            include_name=lambda name, *_: not (name or "").startswith(WHEEL_SEARCH),
            render_as_batch=True,
            transactional_ddl=True,
        )
        before = context.get_context().get_current_revision()
        context.run_migrations()
        changed = context.get_context().get_current_revision() != before
        if (
            changed
            and engine.name == "sqlite"
            and (broken := connection.exec_driver_sql("PRAGMA foreign_key_check").first())
        ):
            raise RuntimeError(f"The migration would leave a row that points at nothing: {broken}")
finally:
    engine.dispose()
