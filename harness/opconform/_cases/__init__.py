"""Drawing cases from a generator, and varying them."""
