"""The tables, as the latest migration leaves them."""

import sqlalchemy as sa

metadata = sa.MetaData()

# Outlives its versions, so that a version number is never given out twice.
entry_names = sa.Table(
    "entry_names",
    metadata,
    sa.Column("collection", sa.String(16), primary_key=True),
    sa.Column("name", sa.String(128), primary_key=True),
    sa.Column("last_version", sa.Integer, nullable=False),
)

entries = sa.Table(
    "entries",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("collection", sa.String(16), nullable=False),
    sa.Column("name", sa.String(128), nullable=False),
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
