"""The one exception that stands for a mistake the user can put right."""


class EdgedetError(Exception):
    """Its message names the file or value, the cause and the remedy. The CLI prints it as it is."""
