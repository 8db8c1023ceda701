"""Views, the scoring rule and the search. Nothing here knows of tasks or files."""
