"""The tables, charts, findings and files that only this task has."""
