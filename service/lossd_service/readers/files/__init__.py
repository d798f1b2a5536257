"""Users' files. `formats` opens a table, `reading` settles what it holds, `stream` makes calls."""
