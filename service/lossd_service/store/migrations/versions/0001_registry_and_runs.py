"""The registry and runs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_registry()
    _create_runs()
    if op.get_context().dialect.name == "postgresql":
        for table in ("entry_chunks", "run_pieces"):  # compressing floats is slow, and gains little
            op.execute(f"ALTER TABLE {table} ALTER data SET STORAGE EXTERNAL")


def _create_registry() -> None:
    op.create_table(
        "entry_names",
        sa.Column("collection", sa.String(16), primary_key=True),
        sa.Column("name", _sorted_text(128), primary_key=True),
        sa.Column("last_version", sa.Integer, nullable=False),
    )
    op.create_table(
        "entries",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("collection", sa.String(16), nullable=False),
        sa.Column("name", _sorted_text(128), nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("class_count", sa.Integer, nullable=False),
        sa.Column("content_hash", sa.String(64), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.UniqueConstraint("collection", "name", "version", name="entries_by_version"),
    )
    op.create_table(
        "entry_chunks",
        sa.Column(
            "entry_id",
            sa.Integer,
            sa.ForeignKey("entries.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )


def _create_runs() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", _sorted_text(128), nullable=False),
        sa.Column("step", sa.BigInteger),
        sa.Column("keep_rows", sa.Boolean, nullable=False),
        sa.Column("similarity_id", sa.Integer, sa.ForeignKey("entries.id"), index=True),
        sa.Column("weights_id", sa.Integer, sa.ForeignKey("entries.id"), index=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("updated_at", sa.DateTime, nullable=False),
        sa.Column("progress", sa.Text, nullable=False),
        sa.Column("headline", sa.Text),
        sa.UniqueConstraint("name", name="runs_by_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "run_definitions",
        _of_run(),
        sa.Column("options", sa.Text, nullable=False),
        sa.Column("weight_values", sa.Text),
        sa.Column("columns", sa.Text),
    )
    op.create_table(
        "run_tags",
        _of_run(),
        sa.Column("key", sa.String(200), primary_key=True),
        sa.Column("value", sa.String(200), nullable=False),
    )
    op.create_table(
        "run_batches",
        _of_run(),
        sa.Column("batch_id", _sorted_text(200), primary_key=True),
        sa.Column("fingerprint", sa.String(32), nullable=False),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("repeats", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "run_pieces",
        _of_run(),
        sa.Column("series", _sorted_text(208), primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("stop", sa.BigInteger, nullable=False),
        sa.Column("nbytes", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )


def _sorted_text(length: int) -> sa.String:
    """In the order of its bytes, as in SQLite, whatever language the database was made for."""
    return sa.String(length).with_variant(sa.String(length, collation="C"), "postgresql")


def _of_run() -> sa.Column[int]:
    run = sa.ForeignKey("runs.id", ondelete="CASCADE")
    return sa.Column("run_id", sa.Integer, run, primary_key=True)
