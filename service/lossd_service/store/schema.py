"""The tables, as the latest migration leaves them."""

import sqlalchemy as sa

metadata = sa.MetaData()


def _sorted_text(length: int) -> sa.String:
    """In the order of its bytes, as in SQLite, whatever language the database was made for."""
    return sa.String(length).with_variant(sa.String(length, collation="C"), "postgresql")


# Outlives its versions, so that a version number is never given out twice.
entry_names = sa.Table(
    "entry_names",
    metadata,
    sa.Column("collection", sa.String(16), primary_key=True),
    sa.Column("name", _sorted_text(128), primary_key=True),
    sa.Column("last_version", sa.Integer, nullable=False),
)

entries = sa.Table(
    "entries",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("collection", sa.String(16), nullable=False),
    sa.Column("name", _sorted_text(128), nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("class_count", sa.Integer, nullable=False),
    sa.Column("content_hash", sa.String(64), nullable=False),
    sa.Column("created_at", sa.DateTime, nullable=False),  # UTC
    sa.UniqueConstraint("collection", "name", "version", name="entries_by_version"),
)

# An entry's content is a safetensors file: its array, and its definition in the metadata.
entry_chunks = sa.Table(
    "entry_chunks",
    metadata,
    sa.Column("entry_id", sa.ForeignKey("entries.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

# An id is never used again, so it tells a run from a later one with the same name.
runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", _sorted_text(128), nullable=False),
    sa.Column("step", sa.BigInteger),
    sa.Column("keep_rows", sa.Boolean, nullable=False),
    sa.Column("similarity_id", sa.ForeignKey("entries.id"), index=True),
    sa.Column("weights_id", sa.ForeignKey("entries.id"), index=True),
    sa.Column("created_at", sa.DateTime, nullable=False),  # UTC
    sa.Column("updated_at", sa.DateTime, nullable=False),
    sa.Column("progress", sa.Text, nullable=False),  # JSON
    sa.Column("headline", sa.Text),  # JSON; null while it is out of date
    sa.UniqueConstraint("name", name="runs_by_name"),
    sqlite_autoincrement=True,
)


def _of_run() -> sa.Column[int]:
    return sa.Column("run_id", sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)


# Apart from `runs`, which every batch rewrites and every list reads: class names can be megabytes.
run_definitions = sa.Table(
    "run_definitions",
    metadata,
    _of_run(),
    sa.Column("options", sa.Text, nullable=False),  # JSON, as are the others
    sa.Column("weight_values", sa.Text),
    sa.Column("columns", sa.Text),  # null until the first rows
)

run_tags = sa.Table(
    "run_tags",
    metadata,
    _of_run(),
    sa.Column("key", sa.String(200), primary_key=True),
    sa.Column("value", sa.String(200), nullable=False),
)

run_batches = sa.Table(
    "run_batches",
    metadata,
    _of_run(),
    sa.Column("batch_id", _sorted_text(200), primary_key=True),
    sa.Column("fingerprint", sa.String(32), nullable=False),
    sa.Column("count", sa.BigInteger, nullable=False),
    sa.Column("repeats", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# A run's rows, ids and summaries: each a series of safetensors files that cover start to stop.
run_pieces = sa.Table(
    "run_pieces",
    metadata,
    _of_run(),
    sa.Column("series", _sorted_text(208), primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("stop", sa.BigInteger, nullable=False),
    sa.Column("nbytes", sa.Integer, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
