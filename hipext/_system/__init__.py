"""Files and child processes. Nothing here knows of builds."""
