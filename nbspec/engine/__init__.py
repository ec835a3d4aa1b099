"""Terms and their evaluation. The engine depends on inputs and forms, and not on families or specs."""
