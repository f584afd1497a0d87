"""What users read: the terminal, spreadsheets, the report and the dashboard."""
