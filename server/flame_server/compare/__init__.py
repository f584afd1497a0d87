"""`flame compare`: many models on the same splits of one study's rows."""
