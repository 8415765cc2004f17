"""What is built, for which targets and with which flags: a function of the configuration and the host."""
