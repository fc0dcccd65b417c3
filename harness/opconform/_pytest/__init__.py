"""The pytest plugin. Only plugin.py loads in a project that does not use opconform."""
