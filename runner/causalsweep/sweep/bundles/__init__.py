"""One zip from which a run can be made again, with no key and no network."""
