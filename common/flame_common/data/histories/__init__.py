"""Tables with a row for each visit, and how they become a row for each patient."""
