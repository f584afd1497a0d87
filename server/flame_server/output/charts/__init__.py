"""The one set of charts, for the report and the dashboard: inline SVG, drawn by matplotlib."""
