"""The parts of opconform.check_model."""
