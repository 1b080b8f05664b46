"""From a sweep file's bytes to data that fits the schema and remembers its lines."""
