"""The notebook front end: magics, widgets, notebook files and the server extension."""
