"""Finding a wheel that holds exactly what this build would compile."""
