"""The writers of results: the terminal summary, report.json and report.html."""
