"""The one engine: an operator, a backend, a dtype and a check give a Result."""
